"""The plugin on the official ``apache-tvm``, whose graph IR is Relax."""

from .installed import expect

expect("Relax", "tvm_ext.relax")

from relay_ops.hosts.relax.legalize import Legalize  # noqa: E402

__all__ = ["Legalize"]
