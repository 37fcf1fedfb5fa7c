"""Scaled dot-product attention, on batches and on ragged sequences."""
