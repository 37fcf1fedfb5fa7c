"""The elementwise functions between layers."""
