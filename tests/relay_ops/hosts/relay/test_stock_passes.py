"""Relay's own passes and formats, on the plugin's ops."""

import dataclasses

import numpy as np
import pytest
import tvm
from tvm import relay, te

import relay_ops as ops
from relay_ops import Type
from relay_ops.attributes import from_strings, to_strings
from relay_ops.hosts.relay import attrs
from tests.executors import as_module, on_graph

OFFSETS = relay.const(np.array([0, 1, 2]))


def calls(module):
    found = []
    relay.analysis.post_order_visit(
        relay.transform.InferType()(module)["main"],
        lambda expr: found.append(expr) if isinstance(expr, relay.Call) else None,
    )
    return found


def input_dtypes(module):
    """The dtypes that the plugin's ops work on."""
    return {c.args[0].checked_type.dtype for c in calls(module) if c.op.name.startswith("ext.")}


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: ops.max_pool(x, 2), "float16"),
        (lambda x: ops.max_unpool(*ops.max_pool(x, 2, return_indices=True), 2), "float16"),
        (lambda x: ops.adaptive_avg_pool(x, 1), "float16"),
        (lambda x: ops.slice(x, 1, 2), "float16"),
        (lambda x: ops.split(x, 2)[1], "float16"),
        (lambda x: ops.sequence_pool(x, OFFSETS, "mean"), "float16"),
        (lambda x: ops.sequence_pool(x, OFFSETS, "max", pad_value=-np.inf), "float16"),
        (lambda x: ops.sequence_pool(x, OFFSETS, "max", pad_value=-1e9), "float32"),
        (lambda x: ops.sequence_pool(x, OFFSETS, "sum"), "float32"),
        (lambda x: ops.avg_pool(x, 2, divisor_override=1), "float32"),
        (lambda x: ops.lp_pool(x), "float32"),
    ],
)
def test_mixed_precision_narrows_what_cannot_overflow(function, dtype):
    module = relay.transform.InferType()(as_module([function(relay.var("x", shape=(2, 3, 4, 4)))]))
    assert input_dtypes(relay.transform.ToMixedPrecision(missing_op_mode=0)(module)) == {dtype}


def test_mixed_precision_keeps_the_values_of_large_windows():
    x = relay.var("x", shape=(1, 2, 32, 32))
    module = as_module([ops.adaptive_avg_pool(x, 1), ops.lp_pool(x, p=1)])
    mixed = relay.transform.ToMixedPrecision()(relay.transform.InferType()(module))
    mean, norm = on_graph(mixed)({"x": np.full((1, 2, 32, 32), 1000, "float32")})
    assert (mean.dtype, mean.ravel().tolist()) == ("float16", [1000, 1000])
    assert norm.ravel().tolist() == [1024_000, 1024_000]


PER_TENSOR = 0.5, 3
PER_CHANNEL = [0.5, 0.25, 1.0, 0.75], [3, -7, 0, 20]


def fake_quantized(functions, scale, zero_point, axis=1):
    x = relay.var("x", shape=(1, 4, 4, 4), dtype="int8")
    given = relay.const(scale, "float32"), relay.const(zero_point, "int32")
    real = relay.qnn.dequantize(x, *given, axis=axis)
    wanted = relay.const(0.7), relay.const(-2)
    outputs = [relay.qnn.quantize(each(real), *wanted, axis=1) for each in functions]
    return relay.transform.InferType()(as_module(outputs))


@pytest.mark.parametrize("parameters", [PER_TENSOR, PER_CHANNEL], ids=["tensor", "channel"])
def test_fake_quantization_becomes_integer_arithmetic(parameters):
    module = fake_quantized(
        [
            lambda x: ops.max_pool(x, 3, 1, 1),
            lambda x: ops.avg_pool(x, 3, 1, 1, count_include_pad=True),
            lambda x: ops.adaptive_avg_pool(x, 3),
            lambda x: ops.slice(x, [3, 1], [0, 3], [-2, 1], [1, 2]),
            lambda x: ops.split(x, [1, 3], axis=1)[1],
        ],
        *parameters,
    )
    integer = relay.transform.FakeQuantizationToInteger(hard_fail=True)(module)
    assert input_dtypes(integer) == {"int8", "int32"}
    feeds = {"x": np.random.default_rng(0).integers(-128, 128, (1, 4, 4, 4), "int8")}
    for found, right in zip(on_graph(integer)(feeds), on_graph(module)(feeds), strict=True):
        error = abs(found.astype(int) - right)
        assert error.max() <= 1 and error.mean() < 0.1  # a near tie may round the other way


def test_fake_quantization_leaves_a_pool_across_scales_in_floats():
    module = fake_quantized([lambda x: ops.max_pool(x, 2)], *PER_CHANNEL, axis=3)
    assert input_dtypes(relay.transform.FakeQuantizationToInteger()(module)) == {"float32"}


def test_fold_constant_evaluates_the_ops():
    x = relay.const(np.float32([[1, 4, 2, 8]]))
    one = relay.const([1]) + relay.const(0)
    table = [
        (ops.max_pool(x, [2], 2), [[4, 8]]),
        (ops.max_pool(x, [2], 2, return_indices=True)[1], [[1, 3]]),
        (ops.adaptive_avg_pool(x, [2]), [[2.5, 5]]),
        (ops.slice(x, None, None, -2, 1), [[8, 4]]),
        (ops.slice(x, 3, 1, 1, 1), [[]]),
        (ops.slice(x, one, [3], axes=[1]), [[4, 2]]),
        (ops.split(x, [1, 0, 3], 1)[2], [[4, 2, 8]]),
        (ops.sequence_pool(x, relay.const([0, 0, 1]), "sum"), [[0] * 4, [1, 4, 2, 8]]),
    ]
    folded = relay.transform.FoldConstant()(as_module(expr for expr, _ in table))["main"].body
    assert [each.data.numpy().tolist() for each in folded.fields] == [right for _, right in table]


@dataclasses.dataclass(frozen=True)
class Nested:
    inner: object = 0


@ops.define_op("test.holds")
def holds(data: Type, *, value: object = 0, nested: Nested = Nested()) -> Type:
    return data


holds.implement(lambda data, value, nested: te.compute(data.shape, lambda i: data[i] * value))

FORMATS = {
    "json": lambda module: tvm.ir.load_json(tvm.ir.save_json(module)),
    "text": lambda module: relay.parse(module.astext()),
    "text twice": lambda module: relay.parse(relay.parse(module.astext()).astext()),
}
VALUES = [
    *(0, -1, 2**31 - 1, -(2**31), 2**31, 2**63 - 1, -(2**63), 2**64 - 1),
    *(0.1, 0.1 + 2**-56, -0.0, 5e-324, 1e308, np.inf, -np.inf, np.nan),
    *(True, False, None),
    *("", "=1", "%41", "None", "float32", 'a "b" \\ c\n', "größe"),
    *((), (-1, 2**40, None), ((1, 2), (), (np.inf, "x"))),
]


@pytest.mark.parametrize("name", FORMATS)
def test_attributes_survive_exactly(name):
    x = relay.var("x", shape=(1,))
    module = as_module(holds(x, value=each, nested=Nested(each)) for each in VALUES)
    loaded = [attrs.decode(holds, call.attrs) for call in FORMATS[name](module)["main"].body.fields]
    assert repr(loaded) == repr([{"value": each, "nested": Nested(each)} for each in VALUES])


def test_attributes_survive_in_a_tuning_record():
    for each in VALUES:
        given = {"value": each, "nested": Nested(each)}
        assert repr(from_strings(holds, to_strings(holds, given))) == repr(given)


@pytest.mark.parametrize("name", FORMATS)
def test_a_loaded_module_builds_and_tells_close_attributes_apart(name):
    x = relay.var("x", shape=(2,), dtype="float64")
    backward = ops.slice(x, 2**63 - 1, -(2**63), -1)
    module = as_module([holds(x, value=0.0), holds(x, value=2.0**-40), backward])
    found = on_graph(FORMATS[name](module))({"x": np.array([1.0, 2.0])})
    assert [each.tolist() for each in found] == [[0, 0], [2.0**-40, 2.0**-39], [2, 1]]
