"""How values are combined: what pools, bags and norms share."""
