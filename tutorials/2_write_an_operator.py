# %% [markdown]
# # Write your own operator
#
# We add SwiGLU to Relay: cut the last axis in halves, and let one half gate the other. It takes no
# C++ and no rebuild of TVM.

# %%
import os

import numpy as np
import onnx.parser
from tvm import relay, te

import tvm_ext
from relay_ops import Type, define_op, infer_shape
from relay_ops.patterns import call, rewrite
from topi_ext import get_block
from tvm_ext.importers.onnx import converter
from tvm_ext.testing import Sample, opcheck

os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # or relay.build downloads tuning logs

# %% [markdown]
# ## The operator
#
# - The **shape rule** is also the schema: inputs come before the `*`, attributes after it. The one
#   rule serves type inference and, for dynamic shapes, the run-time shape function.
# - The **compute** says what each element is.
# - A **schedule** applies TIR primitives. It sees the op together with the elementwise ops that
#   Relay fused behind it, a block for each.
# - `implement` registers the **strategy**: which schedule serves which target.


# %%
@define_op("tutorial.swiglu", keeps_rows=True)
def swiglu(data: Type, *, beta: float = 1.0) -> Type:
    """gate * sigmoid(beta * gate) * value, for the two halves of the last axis."""
    infer_shape.expect_rank(data, 2, 4)
    infer_shape.expect_dtype(data, infer_shape.FLOATS)
    width = data.shape[-1]
    infer_shape.require(width % 2 == 0, "the last extent {} must be even", width)
    return data.with_extent(-1, width // 2)


def compute(data, beta):
    half = data.shape[-1] // 2

    def element(*index):
        gate, value = data[index], data[(*index[:-1], index[-1] + half)]
        return gate * te.sigmoid(te.const(beta, data.dtype) * gate) * value

    return te.compute((*data.shape[:-1], half), element, name="swiglu")


def one_loop_nest(schedule):
    *earlier, last = schedule.get_child_blocks(get_block(schedule, "root"))
    for block in earlier:
        schedule.compute_inline(block)
    return schedule.get_loops(last)


def on_cpu(schedule):
    *rows, columns = one_loop_nest(schedule)
    schedule.parallel(schedule.fuse(*rows))
    schedule.vectorize(schedule.split(columns, [None, 8])[1])


def on_cuda(schedule):
    blocks, threads = schedule.split(schedule.fuse(*one_loop_nest(schedule)), [None, 256])
    schedule.bind(blocks, "blockIdx.x")
    schedule.bind(threads, "threadIdx.x")


swiglu.implement(compute, cpu=on_cpu, cuda=on_cuda)

# %% [markdown]
# That is all. The schedules are optional: `swiglu.implement(compute)` alone gets a sound default on
# every target. ARM uses the `cpu` schedule unless you give `arm_cpu`.
#
# ## Use it
#
# It is now a Relay op like any other, and a mistake is reported at the call.

# %%
x = relay.var("x", shape=(4, 32))
print(relay.transform.InferTypeLocal(swiglu(x, beta=1.702)))

try:
    swiglu(relay.var("odd", shape=(4, 7)))
except ValueError as error:
    print(error)

# %% [markdown]
# ## Check it
#
# `opcheck` compiles the op in every way that Relay may use it, such as fused, with dynamic shapes
# and on empty tensors, and compares it with a reference. It also catches stray reads and writes.
# CUDA kernels run on a CPU emulator, so this needs no GPU.


# %%
def reference(data, beta=1.0):
    gate, value = np.split(data, 2, axis=-1)
    return gate / (1 + np.exp(-beta * gate)) * value


data = np.random.default_rng(0).normal(size=(3, 40)).astype("float32")
samples = [Sample(reference, data, beta=1.702), Sample.refused(data[:, :7])]

print(opcheck(swiglu, samples, "llvm"))
print(opcheck(swiglu, samples, "cuda -arch=sm_90", checks=["bounds", "values", "epilogue"]))

# %% [markdown]
# ## Import it from ONNX
#
# A converter turns a node into Relay.


# %%
@converter("SwiGLU", domain="example")
def convert_swiglu(node):
    return swiglu(node.inputs[0], beta=node.attributes.get("beta", 1.0))


model = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 20, "example": 1]>
gated (float[3, 40] x) => (float[3, 20] y) {
    hidden = example.SwiGLU <beta = 2.0> (x)
    y = Relu (hidden)
}""")
mod, params = tvm_ext.from_onnx(model)
print(mod)

found = relay.create_executor("graph", mod, params=params).evaluate()(data).numpy()
np.testing.assert_allclose(found, np.maximum(reference(data, beta=2), 0), atol=1e-6)

# %% [markdown]
# ## Put it into models that spell it out
#
# Most models hold no such node: their exporter wrote a split, a sigmoid and two products. A
# **rewrite rule** finds that pattern, in any model that is built through the plugin.

# %%
parts = call("ext.split").named("split")
gate, up = call("item", parts, index=0).named("gate"), call("item", parts, index=1)


@rewrite(gate * call("sigmoid", gate) * up)
def use_swiglu(node, split, gate):
    (data,) = split.inputs
    halves = len(split.type) == 2 and gate.shape[-1] * 2 == data.shape[-1]
    return swiglu(data) if halves and 2 <= data.rank <= 4 else None


model = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 20]>
spelled (float[3, 40] x) => (float[3, 20] y) {
    gate, value = Split <axis = -1, num_outputs = 2> (x)
    opening = Sigmoid (gate)
    silu = Mul (gate, opening)
    y = Mul (value, silu)
}""")
mod = tvm_ext.optimize(tvm_ext.from_onnx(model)[0], "llvm")
print(mod)
assert mod["main"].body.op.name == "tutorial.swiglu"

found = relay.create_executor("graph", mod).evaluate()(data).numpy()
np.testing.assert_allclose(found, reference(data), atol=1e-6)

# %% [markdown]
# [Extending](../docs/extending.md) goes on from here: tuning knobs, checks on data, gradients,
# and shipping ops in a package of their own.
