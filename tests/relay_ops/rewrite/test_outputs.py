"""No rewrite makes outputs share a buffer: seeded random graphs, on all three executors."""

import random

import numpy as np
import pytest
import tvm
from tvm import relay
from tvm.contrib.graph_executor import GraphModule
from tvm.runtime.executor import AotModule

import tvm_ext

X = np.random.default_rng(0).standard_normal((1, 4, 4, 4), "float32")
#: In Relay and in NumPy. Most vanish, at once or after another has.
STEPS = [
    (relay.tanh, np.tanh),
    (lambda x: relay.strided_slice(x, [0], [99], axes=[1]), np.copy),
    (lambda x: relay.nn.max_pool2d(x, 1), np.copy),
    (lambda x: relay.split(x, 1, 1)[0], np.copy),
    (lambda x: relay.concatenate(relay.split(x, 2, 1), 1), np.copy),
    (lambda x: relay.nn.avg_pool2d(x, 1) * relay.const(1.0), np.copy),
    (lambda x: relay.reshape(relay.reshape(x, [-1]), X.shape), np.copy),
    (lambda x: relay.transpose(x, [0, 1, 3, 2]), lambda x: x.swapaxes(2, 3)),
]
ENDS = [
    *[(lambda x: x, np.copy)] * 3,
    (lambda x: relay.mean(x, [2, 3]), lambda x: x.mean((2, 3))),
    (lambda x: relay.mean(x, [2, 3], keepdims=True), lambda x: x.mean((2, 3), keepdims=True)),
    (lambda x: relay.reshape(x, [4, 16]), lambda x: x.reshape(4, 16)),
]


def random_graph(seed):
    pick, x = random.Random(seed).choice, relay.var("x", shape=X.shape)

    def extended(steps, values):
        (ours, theirs), (expr, array) = pick(steps), pick(values)
        return ours(expr), theirs(array)

    values = [(x, X)]
    for _ in range(5):
        values.append(extended(STEPS, values))
    exprs, arrays = zip(*(extended(ENDS, values) for _ in range(4)), strict=True)
    body = relay.Tuple([relay.Tuple(exprs[:2]), *exprs[2:]] if seed % 2 else exprs)
    return tvm.IRModule.from_expr(relay.Function([x], body)), arrays


def with_zero_copy(mod, blanks, _):
    executor = GraphModule(relay.build(mod, "llvm")["default"](tvm.cpu()))
    outputs = list(map(tvm.nd.array, blanks))
    for index, each in enumerate(outputs):
        executor.set_output_zero_copy(index, each)
    executor.run(x=X)
    return outputs


def ahead_of_time(mod, blanks, folder):
    relay.build(mod, "llvm", executor=relay.backend.Executor("aot")).export_library(folder / "m.so")
    executor = AotModule(tvm.runtime.load_module(folder / "m.so")["default"](tvm.cpu()))
    outputs = [executor.get_output(index).copyfrom(each) for index, each in enumerate(blanks)]
    executor.run(x=X)
    return outputs


def on_the_vm(mod, *_):
    first, *rest = tvm.runtime.vm.VirtualMachine(relay.vm.compile(mod, "llvm"), tvm.cpu()).run(X)
    return [*([first] if hasattr(first, "numpy") else first), *rest]


@pytest.mark.parametrize("run", [with_zero_copy, ahead_of_time, on_the_vm])
@pytest.mark.parametrize("seed", range(8))
def test_every_output_is_written(seed, run, tmp_path):
    mod, right = random_graph(seed)
    with tvm_ext.enabled(), tvm.transform.PassContext(opt_level=3):
        found = run(mod, [np.full_like(each, 777) for each in right], tmp_path)
    for ours, theirs in zip(found, right, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-6)
