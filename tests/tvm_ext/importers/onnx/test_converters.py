"""The converters of other ops, against ONNX Runtime."""

import re

import numpy as np
import pytest

import tvm_ext
from tests.executors import on_graph, on_vm
from tests.onnx_models import assert_same, floats, on_runtime, parse


def check(inputs, lines, feeds, opset=20, executor=on_graph, **weights):
    """Each line's last statement, `y = ...`, is an output. `$` makes a name local to its line."""
    body = [re.sub(r"\by =", "y$ =", line).replace("$", str(i)) for i, line in enumerate(lines)]
    outputs = ", ".join(f"y{i}" for i in range(len(lines)))
    model = parse(f"g ({inputs}) => ({outputs}) {{ {' '.join(body)} }}", opset, **weights)
    assert_same(executor(*tvm_ext.from_onnx(model))(feeds), on_runtime(model, feeds))


def test_reductions_take_all_their_axes():
    ops = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
    lines = [
        *(f"y = Reduce{op} (x, axes)" for op in ops),
        "a$ = Abs (x) y = ReduceLogSum <keepdims = 0> (a$, axes)",
        "y = ReduceMean <keepdims = 0> (x)",
        "y = ReduceSum <noop_with_empty_axes = 1> (x, none)",
        "h$ = Cast <to = 6> (x) y = ReduceL1 (h$, axes)",
    ]
    axes, none = np.array([-1, 1]), np.array([], "int64")
    check("float[2, 3, 4, 5] x", lines, {"x": floats(2, 3, 4, 5)}, axes=axes, none=none)


def test_float16_mean_does_not_overflow():
    model = parse("g (float16[2, 8] x) => (y) { y = ReduceMean <axes = [1]> (x) }", 13)
    got = on_graph(*tvm_ext.from_onnx(model))({"x": np.full((2, 8), 60000, "float16")})
    assert_same(got, [np.full((2, 1), 60000, "float16")])


def test_automatic_padding_of_convolutions():
    lines = [
        'y = Conv <auto_pad = "SAME_UPPER", strides = [2, 3]> (x, w)',
        'y = Conv <auto_pad = "SAME_LOWER"> (x, w)',
        'y = ConvTranspose <auto_pad = "SAME_UPPER", strides = [2, 1]> (x, w)',
        "y = ConvTranspose <output_shape = [14, 9], strides = [2, 1]> (x, w)",
    ]
    check("float[1, 2, 7, 8] x", lines, {"x": floats(1, 2, 7, 8)}, w=floats(2, 2, 3, 4))


def test_ops_that_stock_gets_wrong():
    lines = [
        "b$ = Constant <value_float = 0.25> () y = Clip (x, b$)",
        'b$ = Constant <value_float = 0.25> () y = Clip (x, "", b$)',
        'y = Gelu <approximate = "tanh"> (x)',
        "a$ = Constant <value_ints = [-1, -3]> () r$ = Relu (x) y = Unsqueeze (r$, a$)",
        "p$ = Constant <value_ints = [1, 2]> () v$ = Constant <value_float = 7.0> () "
        "y = Pad (x, p$, v$, last)",
        "e$ = Slice (x, last, last) y = Concat <axis = 0> (e$, x)",
        "d$, y = Dropout (x)",
        "s$ = Shape (x) y = ConstantOfShape <value = int32[1] {3}> (s$)",
    ]
    check("float[3, 4] x", lines, {"x": 3 * floats(3, 4)}, last=np.array([-1]))


def test_split_to_sequence():
    lines = [
        "s$ = SplitToSequence <axis = 1> (x, three) y = SequenceAt (s$, last)",
        "s$ = SplitToSequence <axis = -1> (x, sizes) y = SequenceAt (s$, last)",
        "s$ = SplitToSequence <keepdims = 0> (x) "
        "y = ConcatFromSequence <axis = 1, new_axis = 1> (s$)",
    ]
    constants = {"three": np.array(3), "last": np.array(-1), "sizes": np.array([2, 0, 5])}
    check("float[2, 7] x", lines, {"x": floats(2, 7)}, **constants)


def test_shapes_of_a_dynamic_input():
    lines = ["y = Shape <start = 1> (x)", "y = Shape <end = -1> (x)"]
    check("float[n, 3, 4] x", lines, {"x": floats(2, 3, 4)}, executor=on_vm)


@pytest.mark.parametrize("flag", [False, True])
def test_branches_use_the_plugins_converters(flag):
    line = """r$ = Relu (x) y = If (flag) <
        then_branch = a () => (t) {
            t = MaxPool <kernel_shape = [2], strides = [4], ceil_mode = 1> (r$) },
        else_branch = b () => (e) { e = LpPool <kernel_shape = [4], strides = [4], p = 1> (x) }>"""
    feeds = {"x": floats(1, 1, 8), "flag": np.array(flag)}
    check("float[1, 1, 8] x, bool flag", [line], feeds, 22, on_vm)


def test_an_ordinary_loop_stays_a_loop():
    line = """y = Loop ("", go, x) <
        body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
            d = Less (i, count)  w = Add (v, x) }>"""
    check("float[2] x", [line], {"x": floats(2)}, 20, on_vm, count=np.array(3), go=np.array(True))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = ReduceSum (x, axes)", "ReduceSum node .*: axes must be a constant"),
        ("y = MaxPool (x)", "MaxPool node .*: the attribute kernel_shape is missing"),
        ("y = SplitToSequence <axis = 2> (x)", "depends on the dynamic axis 2"),
        ("y = ConvTranspose <output_shape = [4]> (x, w)", "depends on a dynamic axis"),
        ('y = Resize <mode = "area"> (x, "", w)', "mode='area' is not supported"),
        ("y = Relu <alpha = 0.5> (x)", "Relu node .*: the attribute alpha is not supported"),
        ("y = Shrink <alpha = 0.5> (x)", "Shrink node .*: the attribute alpha is not supported"),
        ("y = Relu (x, x)", "it takes at most 1 inputs"),
        ("y = Conv (x)", "the input W is missing"),
        ("y = Softmax <axis = 0.5> (x)", "the attribute axis must be of type INT"),
        ("y = Cast <to = 8> (x)", "the element type STRING is not supported"),
        ("y = Relu (z)", "nothing computes the value 'z'"),
    ],
)
def test_refusals(line, message):
    model = parse(f"g (float[1, 1, n] x, int64[1] axes) => (y) {{ {line} }}", w=floats(1, 1, 3))
    with pytest.raises(ValueError, match=message):
        tvm_ext.from_onnx(model)


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(ValueError, match=r"Relu node .*: opset 99 is not supported"):
        tvm_ext.from_onnx(parse("g (float[2] x) => (y) { y = Relu (x) }", 99))


def test_a_scan_of_elementwise_turns_builds():
    """Fused, these turns would be an expression of 3^16 terms."""
    line = """y$, rows$ = Scan (start, x) <num_scan_inputs = 1,
        body = b (float[2] s, float[2] r) => (float[2] t, float[2] u) {
            a = Sin (s)  c = Mul (s, a)  d = Sub (c, s)  t = Max (d, r)  u = Identity (t) }>"""
    check("float[16, 2] x", [line], {"x": floats(16, 2)}, start=floats(2))
