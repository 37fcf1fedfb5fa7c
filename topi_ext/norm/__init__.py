"""Ops that scale each row by a statistic of its own: layer and RMS norm, and softmax."""
