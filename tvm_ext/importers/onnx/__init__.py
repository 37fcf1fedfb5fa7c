"""ONNX to Relay."""

from . import ops  # noqa: F401  (they register their converters)
from .frontend import from_onnx
from .node import Node, converter

__all__ = ["Node", "converter", "from_onnx"]
