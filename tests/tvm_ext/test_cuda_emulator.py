import contextlib

import numpy as np
import pytest
import tvm
from tvm import relay, te, tir
from tvm.contrib.graph_executor import GraphModule

import tvm_ext
from tests import graph_cases
from tests.onnx_models import parse
from tvm_ext.testing.cuda_emulator import counted_traffic, emulated_cuda

TARGET = "cuda -arch=sm_90"
GPU = tvm.cuda(0)


@pytest.fixture(autouse=True)
def emulator(monkeypatch):
    monkeypatch.setenv("TOPHUB_LOCATION", "NONE")
    with emulated_cuda():
        yield


def run(module, *arrays):
    """Call `module` and return its last argument."""
    on_device = [tvm.nd.array(array, GPU) for array in arrays]
    module(*on_device)
    return on_device[-1].numpy()


def run_kernel(body, x, threads=64):
    """Run CUDA statements on `x` and `y` through a build of TVM's, and return `y`."""
    a = te.placeholder(x.shape, str(x.dtype), "x")

    def launch(inputs, outputs):
        builder = tir.ir_builder.create()
        builder.scope_attr(te.thread_axis("threadIdx.x"), "thread_extent", threads)
        builder.emit(tir.call_extern("int32", "BODY", inputs[0].data, outputs[0].data))
        return builder.get()

    def substitute(source, target):
        return source.replace(
            "BODY(x, y);", "int t = threadIdx.x;\n  " + body.replace("; ", ";\n  ")
        )

    b = te.extern(x.shape, [a], launch, name="y", dtype=str(x.dtype))
    tvm.register_func("tvm_callback_cuda_postproc", substitute)
    try:
        module = tvm.build(te.create_schedule(b.op), [a, b], TARGET)
    finally:
        tvm._ffi.registry.remove_global_func("tvm_callback_cuda_postproc")
    return run(module, x, np.zeros_like(x))


def elementwise(shape, dtype, rule, lanes=1):
    x = te.placeholder(shape, dtype)
    y = te.compute(shape, lambda i: rule(x[i]))
    schedule = te.create_schedule(y.op)
    outer, inner = schedule[y].split(y.op.axis[0], lanes)
    schedule[y].bind(outer, te.thread_axis("blockIdx.x"))
    schedule[y].vectorize(inner)
    return tvm.build(schedule, [x, y], TARGET)


X = np.arange(64, dtype="int32")
STAGE = "__shared__ int s[64]; s[t] = x[t]; "


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (STAGE + "__syncthreads(); y[t] = s[63 - t];", X[::-1]),
        (STAGE + "__syncwarp(); y[t] = s[t ^ 1];", X ^ 1),
        ("__shared__ int s[64]; y[t] = s[t];", -1),
        ("y[t] = __shfl_sync(~0u, x[t], 3, 8);", X // 8 * 8 + 3),
        ("y[t] = __shfl_up_sync(~0u, x[t], 2, 32);", np.where(X % 32 < 2, X, X - 2)),
        ("y[t] = __shfl_down_sync(~0u, x[t], 2, 32);", np.where(X % 32 < 30, X + 2, X)),
        ("if (t % 32 < 3) y[t] = __activemask();", np.where(X % 32 < 3, 7, 0)),
        ("y[t] = __popc(__ballot_sync(~0u, __ldg(x + t) < 40));", np.where(X < 32, 32, 8)),
        ("atomicAdd(y, t); atomicMax(y + 1, t); atomicMin(y + 2, -t);", [2016, 63, -63] + [0] * 61),
        ("atomicExch(y + t, t % 2); atomicCAS(y + t, 1, 7);", X % 2 * 7),
    ],
)
def test_cooperation(body, expected):
    np.testing.assert_array_equal(run_kernel(body, X), expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[t + 1] = 0;", r"out-of-bounds store .* offset 256 .* thread \(63, 0, 0\)"),
        ("y[t - 1] = 0;", "out-of-bounds store .* offset -4 "),
        ("y[t] = x[t + 1];", "out-of-bounds load .* offset 256 "),
        ("y[t] = x[t - 1];", "out-of-bounds load .* offset -4 "),
        ("y[t] = x[1ll << 50];", "out-of-bounds load"),
        ("int4 v = *(int4*)(x + 64);", "out-of-bounds load"),
        ("atomicAdd(y + 64, 1);", "out-of-bounds store"),
        ("__shared__ int s[63]; s[t] = 0;", "out-of-bounds store .* shared buffer"),
        ("int held[4]; held[t] = 0;", "index 4 into a local array of 4"),
        ("int4 v = *(int4*)(x + 2);", "misaligned vector"),
        ("*(int2*)(y + 1) = make_int2(0, 0);", "misaligned vector"),
        (STAGE + "y[t] = s[63 - t];", "missing barrier"),
        (STAGE + "y[t] = s[t / 2];", "missing barrier"),
        (STAGE + "__syncwarp(); y[t] = s[t % 32];", "missing barrier"),
        (STAGE + "__syncthreads(); y[t] = s[0]; s[t] = 0;", "missing barrier"),
        ("if (t < 9) __syncthreads(); else __syncthreads();", "different __syncthreads"),
        ("if (t < 9) __syncwarp(); __syncthreads();", "deadlock"),
        ("y[t] = x[1] / x[0];", "division by zero"),
    ],
)
def test_a_broken_kernel_raises_and_the_next_one_runs(body, message):
    with pytest.raises(tvm.TVMError, match=message):
        run_kernel(body, X)
    np.testing.assert_array_equal(run_kernel("y[t] = x[t];", X), X)


def test_invalid_launch():
    with pytest.raises(tvm.TVMError, match=r"invalid launch configuration.*block \(1025, 1, 1\)"):
        run_kernel("y[0] = 0;", X, threads=1025)


@pytest.mark.parametrize(
    ("dtype", "lanes"),
    [
        *[("float16", lanes) for lanes in (2, 4, 8)],
        *[("float32", 4), ("float64", 2), ("int8", 2), ("int8", 4), ("uint8", 4), ("int16", 4)],
        *[("uint16", 2), ("int32", 4), ("uint32", 2), ("int64", 4), ("uint64", 2)],
    ],
)
def test_vectors(dtype, lanes):
    x = np.arange(48).astype(dtype)
    module = elementwise(x.shape, dtype, lambda v: te.max(v + v, tir.const(9, dtype)), lanes)
    np.testing.assert_array_equal(run(module, x, x), np.maximum(x + x, 9))


def test_bool():
    x = X % 3 == 0
    np.testing.assert_array_equal(run(elementwise(x.shape, "bool", tir.Not), x, x), ~x)


def test_every_float16_rounds_as_in_numpy():
    x = np.arange(1 << 16, dtype="uint16").view("float16")
    module = elementwise(x.shape, "float16", lambda v: v * v + v)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(module, x, x), x * x + x)


def test_bfloat16():
    x = tvm.nd.empty((64,), "bfloat16", GPU)
    x.copyfrom((X.astype("float32").view("uint32") >> 16).astype("uint16"))
    y = tvm.nd.empty((64,), "bfloat16", GPU)
    elementwise((64,), "bfloat16", lambda v: v + v)(x, y)
    np.testing.assert_array_equal((y.numpy().astype("uint32") << 16).view("float32"), 2 * X)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
@pytest.mark.parametrize("threads", [8, 20, 32, 96])
def test_allreduce(threads, dtype):
    x = te.placeholder((4, threads), dtype)
    k = te.reduce_axis((0, threads))
    y = te.compute((4,), lambda i: te.sum(x[i, k], k))
    schedule = te.create_schedule(y.op)
    schedule[y].bind(y.op.axis[0], te.thread_axis("threadIdx.y"))
    schedule[y].bind(k, te.thread_axis("threadIdx.x"))
    data = np.random.default_rng(0).integers(0, 2, (4, threads)).astype(dtype)
    result = run(tvm.build(schedule, [x, y], TARGET), data, np.zeros(4, dtype))
    np.testing.assert_array_equal(result, data.sum(1))


@pytest.mark.parametrize("scope", ["shared.dyn", "global"])
def test_dynamic_shared_memory_and_workspaces(scope):
    x = te.placeholder((64,), "int32")
    doubled = te.compute((64,), lambda i: x[i] * 2)
    y = te.compute((64,), lambda i: doubled[63 - i], name="y")
    schedule = te.create_schedule(y.op)
    block, thread = schedule[y].split(y.op.axis[0], 64)
    schedule[y].bind(block, te.thread_axis("blockIdx.x"))
    schedule[y].bind(thread, te.thread_axis("threadIdx.x"))
    schedule[doubled].bind(doubled.op.axis[0], te.thread_axis("threadIdx.x"))
    if scope != "global":
        schedule[doubled].set_scope(scope)
        schedule[doubled].compute_at(schedule[y], block)
    np.testing.assert_array_equal(run(tvm.build(schedule, [x, y], TARGET), X, X), 2 * X[::-1])


def test_host_code_can_copy_from_the_device():
    def fetch(inputs, outputs):
        builder = tir.ir_builder.create()
        array = builder.let("array", tir.tvm_stack_alloca("array", 1))
        # A scalar DLTensor, by TVM's field numbers: data, strides, ndim, dtype, offset, device.
        null = tir.reinterpret("handle", tir.const(0, "uint64"))
        fields = {1: inputs[0].data, 3: null, 4: 0, 5: tir.const(0, "uint8")}
        fields |= {6: tir.const(32, "uint8"), 7: tir.const(1, "uint16"), 8: tir.const(0, "uint64")}
        for field, value in (fields | {9: 0, 10: GPU.device_type}).items():
            builder.emit(tir.tvm_struct_set(array, 0, field, value))
        word = builder.allocate("int32", 1, scope="local")
        address, size = word.asobject().data, tir.const(4, "uint64")
        builder.emit(tir.call_extern("int32", "TVMArrayCopyToBytes", array, address, size))
        builder.emit(tir.AssertStmt(word[0] == 0, tir.StringImm("not zero"), tir.Evaluate(0)))
        return builder.get()

    x = te.placeholder((64,), "int32")
    y = te.extern((64,), [x], fetch, dtype="int32")
    module = tvm.build(te.create_schedule(y.op), [x, y], TARGET)
    run(module, X, X)
    with pytest.raises(tvm.TVMError, match="not zero"):
        run(module, X + 1, X)


@pytest.mark.parametrize(("executor", "dtype"), [("graph", "float32"), ("vm", "float16")])
def test_a_whole_model(executor, dtype):
    rng = np.random.default_rng(0)

    def weight(*shape):
        return relay.const(rng.normal(0, 0.2, shape).astype(dtype))

    y = relay.var("x", shape=(1, 3, 32, 32), dtype=dtype)
    for shape in [(16, 3, 3, 3), (32, 16, 3, 3)]:
        y = relay.nn.relu(relay.nn.conv2d(y, weight(*shape), padding=1))
        y = relay.nn.max_pool2d(y, pool_size=2, strides=2)
    y = relay.nn.batch_flatten(relay.nn.global_avg_pool2d(y))
    mod = tvm.IRModule.from_expr(relay.nn.softmax(relay.nn.dense(y, weight(10, 32))))
    x = rng.normal(size=(1, 3, 32, 32)).astype(dtype)

    actual = relay.create_executor(executor, mod, GPU, TARGET).evaluate()(x)
    expected = relay.create_executor("graph", mod, tvm.cpu(), "llvm").evaluate()(x)
    tolerance = 1e-2 if dtype == "float16" else 1e-5
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=tolerance)


def test_an_exported_model_runs_after_a_nested_scope_has_failed(tmp_path):
    with contextlib.suppress(KeyError), emulated_cuda():
        raise KeyError
    x = relay.var("x", shape=(64,), dtype="int32")
    relay.build(tvm.IRModule.from_expr(-x), TARGET).export_library(tmp_path / "model.so")
    module = GraphModule(tvm.runtime.load_module(str(tmp_path / "model.so"))["default"](GPU))
    module.run(x=X)
    np.testing.assert_array_equal(module.get_output(0).numpy(), -X)


@pytest.mark.parametrize(
    "name",
    ["attention_where_hides_nan_keys", "top_k_dynamic_batch", "keras_masked_loop_tensor_list"],
)
def test_compile_serves_a_graph(name):
    with emulated_cuda():
        path = graph_cases.named(name)
        graph_cases.check(path, lambda model: tvm_ext.compile(model, "cuda -arch=sm_90").run)


def test_random_ops_draw_anew():
    source = parse("g (float[9] x) => (float[9] y) { y = RandomUniformLike <seed = 1.0> (x) }")
    with emulated_cuda():
        models = [tvm_ext.compile(source, target) for target in ("cuda -arch=sm_90", None)]
        draws = [each(np.zeros(9, "float32")).tolist() for each in models for _ in range(2)]
    assert draws[:2] == draws[2:] and draws[0] != draws[1]


@pytest.mark.parametrize(("stride", "conflicts", "wasted"), [(1, 0, 0), (2, 1, 4), (32, 31, 28)])
def test_strided_accesses_in_a_loop_are_counted(stride, conflicts, wasted):
    body = f"__shared__ float s[1024]; for (int i = 2;i--;) s[t * {stride}] = x[t * {stride}];"
    with counted_traffic() as launches:
        run_kernel(body, np.zeros(1024, "float32"), threads=32)
    assert [each[1:] for each in launches] == [(1, conflicts, 4 + wasted, wasted)]


@pytest.mark.parametrize("pending", [0, 1])
def test_an_asynchronous_copy_arrives_when_it_is_waited_for(pending):
    body = f"""__shared__ float s[64]; unsigned to = __cvta_generic_to_shared(s + t);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, 4;" :: "r"(to), "l"(x + t));
    asm volatile("cp.async.commit_group;");
    asm volatile("cp.async.wait_group {pending};");
    y[t] = s[t];"""
    x = np.arange(64, dtype="float32")
    np.testing.assert_array_equal(run_kernel(body, x), x * np.nan if pending else x)
