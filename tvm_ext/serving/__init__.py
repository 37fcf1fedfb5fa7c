"""Compiling, calling, saving, loading and profiling whole models, on either TVM.

`relay` and `relax` each hold what differs: a `build` module and an `executors` module.
"""

from .. import environment

environment.require(None, "tvm_ext.serving", compiler=False)

from .model import Model, load  # noqa: E402
from .profile import KernelTime, Profile  # noqa: E402
from .signature import Spec  # noqa: E402

__all__ = ["KernelTime", "Model", "Profile", "Spec", "load"]
