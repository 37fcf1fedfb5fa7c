"""Ragged values: their parts, which ops carry their offsets, and cutting them by sequence."""

import numpy as np
import pytest
from tvm import relay

import relay_ops as ops
from relay_ops import Ragged
from tests.executors import as_module, on_vm

NESTED = [[[[1], [2, 3]], []], [], [[[], [4, 5, 6]]], [[[7]], [[8], [9]], []], [[]]]


def variable(levels=1, shape=(6, 4), dtype="float32"):
    offsets = [relay.var(f"x.lod{i}", shape=[relay.Any()], dtype="int64") for i in range(levels)]
    return Ragged(relay.var("x", shape=shape, dtype=dtype), offsets)


def ones(*shape):
    return relay.const(np.ones(shape, "float32"))


def test_lists_lengths_and_offsets_agree():
    x = Ragged.from_list(NESTED, levels=3)
    lengths = [[2, 0, 1, 3, 1], [2, 0, 2, 1, 2, 0, 0], [1, 2, 0, 3, 1, 1, 1]]
    assert x.data.tolist() == list(range(1, 10))
    assert x.offsets[0].tolist() == [0, 2, 2, 3, 6, 7]
    assert x.lengths() == lengths
    assert x.to_list() == Ragged.from_lengths(x.data, *lengths).to_list() == NESTED
    assert list(x.feed("x")) == ["x", "x.lod0", "x.lod1", "x.lod2"]


@pytest.mark.parametrize("lists", [[], [[], []]])
def test_lists_without_rows(lists):
    x = Ragged.from_list(lists, dtype="float32", row_shape=[3])
    assert (x.data.shape, x.data.dtype, x.offsets[0].dtype) == ((0, 3), "float32", "int64")
    assert x.to_list() == lists


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Ragged([1, 2], []), "at least one level"),
        (lambda: Ragged(1, [0, 1]), "must have rows"),
        (lambda: Ragged([1, 2], [1, 2]), "level 0 must be integers that ascend from 0"),
        (lambda: Ragged([1, 2], [0, 3, 2]), "level 0 must be integers that ascend from 0"),
        (lambda: Ragged([1, 2], [0, 1]), "level 0 must end at 2"),
        (lambda: Ragged([1, 2], [[0, 3], [0, 1, 2]]), "level 0 must end at 2"),
        (lambda: Ragged(variable().data, [0, 2.5, 6]), "must be integers"),
        (lambda: Ragged([1, 2], variable().offsets), "need data that is one too"),
        (lambda: Ragged.from_lengths([1, 2], [3, -1]), "lengths must be a vector of integers"),
        (lambda: Ragged.from_lengths([1, 2], [1.5, 1]), "lengths must be a vector of integers"),
        (lambda: Ragged.from_list([[1]], levels=2), "not nested 2 deep"),
        (lambda: Ragged.from_list([[[1], [2, 3]]]), "differ in shape"),
        (lambda: variable().to_list(), "needs arrays"),
        (lambda: Ragged([1], [0, 1]).map(relay.exp), "needs expressions"),
    ],
)
def test_bad_parts_are_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=f"Ragged.*{message}"):
        call()


def image(x):
    return relay.reshape(x, (0, 1, 2, 2))


def batch_norm(x):
    return relay.nn.batch_norm(x, *[ones(4)] * 4)


KEEP_ROWS = {
    "chain": lambda x: relay.tanh(relay.nn.relu(x) * relay.const(2.0)),
    "bias": lambda x: ones(1, 4) + x,
    "where": lambda x: relay.where(relay.const(True), x, ones(4)),
    "dense": lambda x: relay.nn.bias_add(relay.nn.dense(x, ones(3, 4)), ones(3)),
    "matmul": lambda x: relay.nn.matmul(x, ones(4, 3)),
    "concatenate": lambda x: relay.concatenate([ones(6, 1), x], -1),
    "stack": lambda x: relay.stack([x, x], 1),
    "split": lambda x: relay.split(x, 2, 1),
    "slice": lambda x: relay.strided_slice(x, [1], [3], axes=[1]),
    "slice of all rows": lambda x: relay.strided_slice(x, [0, 1], [2**31 - 1, 3]),
    "sum": lambda x: relay.sum(x, 1),
    "sum of the rest": lambda x: relay.sum(x, 0, exclude=True),
    "mean and variance": lambda x: relay.variance(x, 1),
    "softmax": relay.nn.softmax,
    "batch_norm": lambda x: batch_norm(x)[0],
    "dropout": relay.nn.dropout,
    "reshape": lambda x: relay.reshape(x, (-1, 2, 2)),
    "transpose": lambda x: relay.transpose(image(x), (0, 2, 3, 1)),
    "tile": lambda x: relay.tile(x, (1, 2)),
    "pad": lambda x: relay.nn.pad(x, ((0, 0), (1, 1))),
    "lookup": lambda x: relay.take(ones(9, 2), relay.cast(x, "int32"), 0),
    "conv and pool": lambda x: relay.nn.max_pool2d(relay.nn.conv2d(image(x), ones(2, 1, 1, 1))),
    "plugin op": lambda x: ops.slice(x, 1, 3, axes=1),
}
MOVE_ROWS = {
    "unrelated": lambda x: ones(6, 4),
    "new leading axis": lambda x: x + ones(2, 1, 1),
    "expand_dims": lambda x: relay.expand_dims(x, -3),
    "dense on a vector": lambda x: relay.nn.dense(relay.sum(x, 1), ones(6, 6)),
    "as the weight": lambda x: relay.nn.dense(ones(6, 4), x),
    "transposed matmul": lambda x: relay.nn.matmul(x, ones(6, 3), transpose_a=True),
    "concatenate": lambda x: relay.concatenate([x, x], -2),
    "stack": lambda x: relay.stack([x, x], 0),
    "split": lambda x: relay.split(x, 2),
    "slice": lambda x: relay.strided_slice(x, [0, 0], [5, 4]),
    "strided slice": lambda x: relay.strided_slice(x, [0], [99], [2]),
    "reverse": lambda x: relay.reverse(x, 0),
    "sum": lambda x: relay.sum(x, 0, keepdims=True),
    "sum of all": relay.sum,
    "sum of the rest": lambda x: relay.sum(x, 1, exclude=True),
    "statistics": lambda x: batch_norm(x)[1],
    "reshape": lambda x: relay.reshape(x, (-1, 2)),
    "transpose": relay.transpose,
    "tile": lambda x: relay.tile(x, (2, 1)),
    "repeat": lambda x: relay.repeat(x, 2, 0),
    "pad": lambda x: relay.nn.pad(x, ((1, 0), (0, 0))),
    "take": lambda x: relay.take(x, relay.const([5, 4, 3, 2, 1, 0]), 0),
    "pool over rows": lambda x: relay.nn.max_pool2d(image(x), (2, 1), layout="HWNC"),
    "plugin op": lambda x: ops.slice(x, 1, 3),
}


@pytest.mark.parametrize("rows", [6, relay.Any()], ids=["static", "dynamic"])
@pytest.mark.parametrize("function", KEEP_ROWS.values(), ids=KEEP_ROWS)
def test_stock_ops_that_keep_rows_carry_every_level(function, rows):
    x = variable(2, (rows, 4))
    result = x.map(function)
    for part in result if isinstance(result, list) else [result]:
        assert part.offsets == x.offsets


@pytest.mark.parametrize("rows", [6, relay.Any()], ids=["static", "dynamic"])
@pytest.mark.parametrize("function", MOVE_ROWS.values(), ids=MOVE_ROWS)
def test_no_stock_op_leaves_stale_offsets(function, rows):
    with pytest.raises(ValueError, match="would be stale"):
        variable(2, (rows, 4)).map(function)


def test_a_single_row_that_is_broadcast_loses_its_offsets():
    with pytest.raises(ValueError, match="would be stale"):
        variable(shape=(1, 4)) + ones(6, 4)


SIZES = relay.var("sizes", shape=[2], dtype="int64")


@pytest.mark.parametrize(
    ("function", "levels"),
    [
        (lambda x: [x + x, x - x.data, x * ones(4), x / x], 3),
        (lambda x: ops.split(x, [1, 0, -1], axis=1), 3),
        (lambda x: ops.split(x, SIZES, axis=-1), 3),
        (lambda x: [ops.slice(x, 1, 3, axes=-1), ops.slice(x, None, None)], 3),
        (lambda x: [ops.sequence_reverse(x), ops.sequence_softmax(x), ops.max_pool(x, [2])], 3),
        (lambda x: [ops.sequence_pool(x), ops.sequence_pad(x), ops.sequence_lengths(x)], 2),
        (lambda x: [ops.sequence_pool(ops.sequence_pool(x))], 1),
        (lambda x: ops.split(x, 2), 0),
        (lambda x: ops.split(x, SIZES, axis=-2), 0),
        (lambda x: [ops.slice(x, 1, 3), ops.slice(x, None, None, -1)], 0),
        (lambda x: [ops.slice(x, SIZES, SIZES), ops.max_pool(x, [2, 2]), ops.is_empty(x)], 0),
    ],
)
def test_the_levels_that_plugin_ops_keep(function, levels):
    x = variable(3)
    kept = [part.offsets if isinstance(part, Ragged) else () for part in function(x)]
    assert kept
    assert all(each == x.offsets[:levels] for each in kept)


#: (a list of ragged results, the same on nested lists)
NESTED_CASES = [
    (lambda x: [ops.slice_sequences(x, 1, -1)], lambda x: [x[1:-1]]),
    (lambda x: [ops.slice_sequences(x, step=-2)], lambda x: [x[::-2]]),
    (lambda x: [ops.slice_sequences(x, 4, 2)], lambda x: [[]]),
    (lambda x: ops.split_sequences(x, [1, 0, -1]), lambda x: [x[:1], [], x[1:]]),
    (
        lambda x: ops.split_sequences(x, 2, uneven=True),
        lambda x: [x[: (len(x) + 1) // 2], x[(len(x) + 1) // 2 :]],
    ),
    (
        lambda x: [ops.sequence_expand(x, x, level=0)],
        lambda x: [[item for item in x for _ in item]],
    ),
    (
        lambda x: [ops.sequence_pool(ops.sequence_pool(x))],
        lambda x: [[[sum(map(sum, inner)) for inner in outer] for outer in x]],
    ),
    (
        lambda x: [ops.sequence_concat([ops.sequence_reverse(x), x + x])],
        lambda x: [[[[s[::-1] + [2 * v for v in s] for s in b] for b in a] for a in x]],
    ),
    (
        lambda x: [ops.sequence_unpad(ops.sequence_pad(x), ops.sequence_lengths(x))],
        lambda x: [x],
    ),
]


@pytest.mark.parametrize(
    "cases",
    [NESTED_CASES[1:2], pytest.param(NESTED_CASES, marks=pytest.mark.slow)],
    ids=["one", "all"],
)
def test_three_levels_are_rebased_like_nested_lists(cases):
    x = variable(3, [relay.Any()], "int64")
    results = [part for build, _ in cases for part in build(x)]
    run = on_vm(as_module(field for each in results for field in (each.data, *each.offsets)))
    for lists in (NESTED, NESTED[::-1] + NESTED, [[]], [[[[5]]]]):
        outputs = iter(run(Ragged.from_list(lists, 3, "int64").feed("x")))
        got = [Ragged(next(outputs), [next(outputs) for _ in each.offsets]) for each in results]
        want = [part for _, reference in cases for part in reference(lists)]
        assert [each.to_list() for each in got] == want
