"""The ONNX importer."""

from . import ops  # noqa: F401  (they register their converters)
from .converters import OnnxNode as Node
from .converters import converter
from .frontend import from_onnx

__all__ = ["Node", "converter", "from_onnx"]
