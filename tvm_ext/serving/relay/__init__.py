"""Serving on TVM 0.19."""
