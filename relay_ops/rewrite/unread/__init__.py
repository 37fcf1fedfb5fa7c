"""Rows that nobody reads need not be computed."""
