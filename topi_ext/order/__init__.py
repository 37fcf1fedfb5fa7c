"""Work along a line in which each step needs the one before: running totals, sorting."""
