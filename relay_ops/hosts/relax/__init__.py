"""Relax, the graph IR of the official ``apache-tvm``."""
