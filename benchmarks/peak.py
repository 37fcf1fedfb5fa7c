"""The most that one core computes: multiply-adds on registers, and nothing else."""

import numpy as np
import tvm

from topi_ext import compat
from topi_ext.builder.nest import Nest
from topi_ext.builder.polynomials import fma
from topi_ext.targets.cpu import Cpu

from . import engines, timing

_STEPS, _CHAINS = 100_000, 12


def gflops() -> float:
    """In float32."""
    target = tvm.target.Target(engines.host_target())
    lanes, nest = Cpu.of(target).lanes("float32"), Nest()
    buffer = compat.declare([_CHAINS * lanes], "float32", "sums")
    array = nest.flatten(buffer, _CHAINS * lanes, "float32")
    factor = nest.keep(array.load(0, lanes))
    sums = [nest.variable(array.load(at * lanes, lanes)) for at in range(_CHAINS)]
    for _ in nest.range(_STEPS):
        for total in sums:
            total.set(fma(factor, total.value, factor))
    for at, total in enumerate(sums):
        nest.store(array, at * lanes, total.value)
    kernel = tvm.build(compat.prim_func([buffer], nest.finish()), target=target)
    zeros = tvm.nd.array(np.zeros(_CHAINS * lanes, "float32"))
    us = min(timing.microseconds(lambda: kernel(zeros)) for _ in range(5))
    return 2 * _STEPS * _CHAINS * lanes / us / 1e3
