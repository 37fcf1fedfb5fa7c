"""Loading, calling, saving and profiling whole models, on either TVM."""

from .. import environment

environment.require(None, "tvm_ext.serving", compiler=False)

from .model import Model, load  # noqa: E402
from .profile import KernelTime, Profile  # noqa: E402
from .signature import Spec  # noqa: E402

__all__ = ["KernelTime", "Model", "Profile", "Spec", "load"]
