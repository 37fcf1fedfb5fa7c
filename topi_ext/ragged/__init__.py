"""Ops on the rows of sequences."""
