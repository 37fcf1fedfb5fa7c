"""ONNX to Relay: stock's importer, with the plugin's converters."""

from . import convolution, embedding_bag, layers, pooling, reductions, repairs, slicing  # noqa: F401
from .frontend import from_onnx
from .node import Node, converter

__all__ = ["Node", "converter", "from_onnx"]
