"""The module that handles models in the installed TVM's own IR."""

from topi_ext.compat import HAS_RELAY

if HAS_RELAY:
    from . import relay_modules as modules
else:
    from . import relax_modules as modules  # type: ignore[no-redef]

__all__ = ["modules"]
