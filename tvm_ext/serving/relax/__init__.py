"""Serving on the official ``apache-tvm``."""
