"""Kernels: geometry, TE computes, and schedules for x86, ARM and CUDA. Never imports Relay."""

from .builder.checks import DataCheck
from .builder.lowering import loop_nest
from .builder.nest import Nest, methods
from .builder.views import Output, View
from .compat import get_block
from .reduce.runs import reduce_row
from .workarounds import approximations, lets, scalar_tensors

__all__ = ["DataCheck", "Nest", "Output", "View", "get_block", "loop_nest", "methods", "reduce_row"]

approximations.install()
lets.install()
scalar_tensors.install()
