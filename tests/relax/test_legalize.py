"""`Legalize`, against stock Relax where that is right, and NumPy elsewhere."""

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax, te
from tvm.relax import op as R

import relay_ops
from tests.relax.graphs import HOST, assert_close, calls, compiled, module, numbers
from tvm_ext.relax import Legalize

X = numbers(2, 4, 9, 20)
SYMBOLIC = (("n", 4, "h", "w"), "float32")
MAX, AVG, SLICE, SPLIT = "ext_max_pool", "ext_avg_pool", "ext_slice", "ext_split"


def agrees_with_stock(mod, kernels, *runs):
    legal = Legalize(HOST)(mod)
    assert calls(legal) == kernels
    ours, stock = compiled(legal), compiled(mod)
    for inputs in runs:
        assert_close(ours(*inputs), stock(*inputs))


def pool(x):
    return R.nn.max_pool2d(x, 3, 2, 1)


def emit(expr):
    return relax.BlockBuilder.current().emit(expr)


STOCK = [
    (pool, [MAX]),
    (lambda x: R.nn.max_pool2d(x, 2, 3, 1, ceil_mode=True), [MAX]),
    (lambda x: R.nn.max_pool2d(x, (2, 3), 1, (0, 1, 1, 2), (2, 1), layout="NHWC"), [MAX]),
    (lambda x: R.nn.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=True), [AVG]),
    (lambda x: R.nn.adaptive_avg_pool2d(x, (2, 3)), [AVG]),
    (lambda x: R.mean(x, [2, 3], keepdims=True), [AVG]),
    (lambda x: R.mean(x, [-2, 1]), [AVG, "relax.reshape"]),
    (lambda x: R.max(x, [2, 3], keepdims=True), [MAX]),
    (lambda x: R.mean(x, [1, 3]), ["relax.mean"]),
    (lambda x: R.split(x, 3, 3), [SPLIT]),
    (lambda x: R.split(x, [1, 3], 1), [SPLIT]),
    (lambda x: R.strided_slice(x, [2, 3], [1, -2], [2**63 - 1, 2], [2, -3]), [SLICE]),
    (lambda x: R.strided_slice(x, [3], [1], [x.ty.shape[2] - 1]), [SLICE]),
]


@pytest.mark.parametrize("type", [X, SYMBOLIC], ids=["static", "symbolic"])
@pytest.mark.parametrize(("body", "kernels"), STOCK)
def test_stock_ops_keep_their_shapes_and_values(body, kernels, type):
    runs = [[X]] if type is X else [[X], [numbers(1, 4, 8, 7)]]
    agrees_with_stock(module(body, type), kernels, *runs)


def test_one_and_three_dimensions():
    def body(line, volume):
        return [
            R.nn.max_pool1d(line, 3, 2, 1),
            R.nn.avg_pool1d(line, 3, 2, 1),
            R.nn.adaptive_avg_pool1d(line, 3),
            R.nn.max_pool3d(volume, 2, 2),
            R.nn.avg_pool3d(volume, 3, 1, 1, layout="NDHWC"),
            R.nn.adaptive_avg_pool3d(volume, (4, 5, 3)),
        ]

    inputs = numbers(1, 3, 19), numbers(1, 2, 4, 5, 6)
    agrees_with_stock(module(body, *inputs), [MAX, AVG, AVG] * 2, inputs)


@pytest.mark.parametrize("times", [1, 9000])
def test_max_keeps_nan_and_minus_infinity(times):
    x = np.tile(np.float32([[[np.nan, 1, 2, np.nan, -np.inf, -np.inf]]]), times)
    run = compiled(Legalize(HOST)(module(lambda x: R.nn.max_pool1d(x, 2, 2), x)))
    assert_close(run(x), [[[[np.nan, np.nan, -np.inf] * times]]])


@pytest.mark.parametrize(
    ("body", "type", "kernels"),
    [
        (lambda x: R.strided_slice(x, [2, 3], [0, -20], [9, 99]), X, []),
        (lambda x: R.strided_slice(x, [2], [0], [2**63 - 1]), SYMBOLIC, []),
        (lambda x: R.strided_slice(x, [2], [0], [x.ty.shape[2]]), SYMBOLIC, []),
        (lambda x: R.split(x, 1, 2), SYMBOLIC, []),
        (lambda x: R.strided_slice(x, [2], [0], [9]), SYMBOLIC, [SLICE]),
        (lambda x: R.strided_slice(x, [2], [0], [x.ty.shape[3]]), SYMBOLIC, [SLICE]),
    ],
)
def test_only_slices_that_provably_take_everything_go(body, type, kernels):
    legal = Legalize(HOST)(module(body, type))
    assert calls(legal) == kernels
    assert_close(compiled(legal)(X), [X])


def diamond(x):
    y = emit(pool(x))
    return y * R.sigmoid(y)


def read_twice(x):
    y = emit(R.nn.relu(pool(x)))
    return [R.exp(y), R.negative(y)]


def own_function(x):
    def double(y):
        return te.compute(y.shape, lambda *index: y(*index) * 2)

    return relax.BlockBuilder.current().emit_te(double, emit(pool(x)))


@pytest.mark.parametrize("type", [X, SYMBOLIC], ids=["static", "symbolic"])
@pytest.mark.parametrize(
    ("body", "kernels"),
    [
        (lambda x: R.nn.relu(pool(x) + relax.const(numbers(4, 1, 1))), [MAX]),
        (lambda x: R.astype(R.nn.gelu(pool(x)) > relax.const(0.5), "int8"), [MAX]),
        (lambda x: R.clip(R.nn.avg_pool2d(x, 3, 1, 1) - x, 0, 1), [AVG]),
        (lambda x: pool(x) + R.nn.avg_pool2d(x, 3, 2, 1), [AVG, MAX]),
        (lambda x: R.tanh(R.strided_slice(x, [3], [1], [7])), [SLICE]),
        (diamond, [MAX]),
        (own_function, [MAX]),
        (read_twice, [MAX, "ext_activation", "relax.negative"]),
        (lambda x: R.nn.softmax(pool(x)), [MAX, "ext_softmax"]),
        (lambda x: R.flip(pool(x), 3), [MAX, "relax.flip"]),
        (lambda x: x * R.sigmoid(R.mean(x, [2, 3], keepdims=True)), [AVG, "relax.multiply"]),
    ],
)
def test_elementwise_ops_join_the_kernel(body, kernels, type):
    agrees_with_stock(module(body, type), kernels, [X])


def test_outside_dataflow_blocks_and_with_unnamed_extents():
    mod = module(lambda x: R.exp(pool(x)), relax.TensorType(ndim=4), dataflow=False)
    assert_close(compiled(Legalize(HOST)(mod))(X), compiled(module(lambda x: R.exp(pool(x)), X))(X))


def test_a_kernel_that_does_not_fit_raises_at_run_time():
    run = compiled(Legalize(HOST)(module(lambda x: R.nn.max_pool2d(x, 5), SYMBOLIC)))
    with pytest.raises(ValueError, match="max_pool: kernel 5 does not fit axis H"):
        run(numbers(1, 4, 2, 8))
    assert run(X)[0].shape == (2, 4, 5, 16)


def mixed(x):
    return R.nn.softmax(R.nn.relu(relay_ops.lp_pool(pool(R.exp(x)), 2)))


def test_the_fusing_pipeline_and_a_second_run_leave_kernels_alone():
    mod = module(mixed, X)
    with HOST:
        legal = Legalize()(mod)
    assert tvm_ffi.structural_equal(Legalize(HOST)(legal), legal)
    assert calls(relax.get_pipeline("zero")(legal))[1:3] == [MAX, "ext_lp_pool"]
    fusing = compiled(legal, relax_pipeline=relax.get_default_pipeline(HOST))
    assert_close(fusing(X), compiled(mod)(X))


@pytest.mark.parametrize("type", [X, SYMBOLIC], ids=["static", "symbolic"])
def test_cuda_kernels_pass_dlight_and_become_source(type):
    def body(x, rows, offsets):
        pooled = R.nn.relu(relay_ops.lp_pool(pool(R.exp(x)), 2))
        ragged = [relay_ops.sequence_pool(rows, offsets), relay_ops.sequence_pad(rows, offsets)]
        sliced = R.strided_slice(x, [3], [1], [7])
        return [pooled, R.mean(x, [2, 3]), R.split(x, 2, 1), sliced, *ragged]

    target = tvm.target.Target({"kind": "cuda", "arch": "sm_90"}, host="llvm")
    legal = Legalize(target)(module(body, type, numbers(9, 8), np.arange(3)))
    with target:
        lowered = relax.get_default_pipeline(target)(legal)
    kernels = [symbol.name_hint for symbol in legal.functions if symbol.name_hint != "main"]
    for name in kernels:
        assert tvm_ffi.structural_equal(lowered[name].body, legal[name].body, map_free_vars=True)
    source = tvm.compile(legal, target).mod.imports[0].imports[0].inspect_source("cuda")
    for name in kernels:
        assert (f"{name}_kernel" in source) != name.endswith("extent")


def test_other_targets_keep_stock_ops():
    assert calls(Legalize("opencl")(module(pool, X))) == ["relax.nn.max_pool2d"]
