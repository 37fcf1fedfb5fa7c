"""The back end of ``torch.compile(module, backend="tvm_ext")``."""

from .backend import backend

__all__ = ["backend"]
