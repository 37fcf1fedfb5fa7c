"""The plugin on the official ``apache-tvm``, whose graph IR is Relax."""

from ..installed import expect

expect("Relax", "tvm_ext.relax")

from relay_ops import host as _hosts  # noqa: E402

from .host import RelaxHost  # noqa: E402
from .legalize import Legalize  # noqa: E402

__all__ = ["Legalize"]

_hosts.install(RelaxHost())
