"""`relay_ops` in a Relax function."""

import numpy as np
import pytest
from tvm import relax, te
from tvm.relax import op as R

import relay_ops
from relay_ops import Ragged, Type, Values
from tests.relax.graphs import HOST, assert_close, calls, compiled, module, numbers
from topi_ext import get_block
from tvm_ext.relax import Legalize

ROWS = np.array([[1, 2], [3, 4], [5, 6], [7, 8]], "float32")
OFFSETS = np.array([0, 1, 1, 4])
SYMBOLIC = (("rows", 2), "float32"), (("count",), "int64")


def vector(*values):
    return relax.const(np.array(values), "int64")


def parts(ragged):
    return [ragged.data, *ragged.offsets]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(0)


RAGGED = [
    (lambda r: relay_ops.sequence_pool(r, "mean"), [[[1, 2], [0, 0], [5, 6]]]),
    (lambda r: relay_ops.sequence_lengths(r), [[1, 0, 3]]),
    (lambda r: relay_ops.sequence_reverse(r).data, [ROWS[[0, 3, 2, 1]]]),
    (lambda r: relay_ops.sequence_softmax(r).data, [[[1, 1], *softmax(ROWS[1:])]]),
    (
        lambda r: relay_ops.sequence_pad(r, pad_value=9),
        [[[[1, 2], [9, 9], [9, 9]], [[9, 9]] * 3, ROWS[1:]]],
    ),
    (
        lambda r: parts(relay_ops.sequence_unpad(relay_ops.sequence_pad(r), vector(1, 0, 2))),
        [ROWS[:3], [0, 1, 1, 3]],
    ),
    (
        lambda r: parts(relay_ops.sequence_concat([r, r])),
        [ROWS[[0, 0, 1, 2, 3, 1, 2, 3]], [0, 2, 2, 8]],
    ),
    (lambda r: parts(relay_ops.slice_sequences(r, 1, None)), [ROWS[1:], [0, 0, 3]]),
    (lambda r: parts(relay_ops.sequence_reshape(r, 1)), [ROWS.reshape(8, 1), [0, 2, 2, 8]]),
    (
        lambda r: relay_ops.sequence_mask(relay_ops.sequence_lengths(r)),
        [[[1, 0, 0], [0, 0, 0], [1, 1, 1]]],
    ),
    (
        lambda r: relay_ops.sequence_conv(r, weight=relax.const(np.ones((4, 1), "f")), size=2).data,
        [[[3], [7], [18], [26]]],
    ),
    (
        lambda r: relay_ops.embedding_bag(r.data, vector(3, 0, 0, 1), r.offsets[0], "sum"),
        [[[7, 8], [0, 0], [5, 8]]],
    ),
    (lambda r: relay_ops.is_empty(r), [False]),
]


@pytest.mark.parametrize("types", [(ROWS, OFFSETS), SYMBOLIC], ids=["static", "symbolic"])
@pytest.mark.parametrize(("body", "expected"), RAGGED)
def test_ragged_ops(body, expected, types):
    mod = module(lambda rows, offsets: body(Ragged(rows, offsets)), *types)
    assert_close(compiled(Legalize(HOST)(mod))(ROWS, OFFSETS), expected)


def test_bags_go_straight_into_their_concatenation():
    def body(rows, offsets):
        bags = (
            relay_ops.embedding_bag(rows, vector(3, 0, 0, 1), offsets, x) for x in ("sum", "max")
        )
        return R.concat(list(bags), 1)

    mod = Legalize(HOST)(module(body, ROWS, OFFSETS))
    assert calls(mod) == ["ext_stacked_bags"]
    assert_close(compiled(mod)(ROWS, OFFSETS), [[[7, 8, 7, 8], [0, 0, 0, 0], [5, 8, 3, 4]]])


@pytest.mark.parametrize("dataflow", [True, False])
def test_shapes_that_depend_on_data_need_no_pass(dataflow):
    def body(x, sizes):
        return [*relay_ops.split(x, sizes), relay_ops.slice(x, sizes, [4, 2], axes=[0, 1])]

    run = compiled(module(body, SYMBOLIC[0], ((2,), "int32"), dataflow=dataflow))
    assert_close(run(ROWS, np.int32([3, 1])), [ROWS[:3], ROWS[3:], ROWS[3:, 1:]])
    assert_close(run(ROWS, np.int32([0, -1])), [ROWS[:0], ROWS, ROWS[:, 1:]])
    with pytest.raises(ValueError, match="do not add up"):
        run(ROWS, np.int32([3, 3]))


def test_pools_that_relax_lacks():
    def body(x):
        values, indices = relay_ops.max_pool(x, 2, 2, return_indices=True)
        return [indices, relay_ops.max_unpool(values, indices, 2, 2), relay_ops.lp_pool(x, 2, 2)]

    x = np.float32([[[3, -4, 5, 12]]])
    run = compiled(Legalize(HOST)(module(body, relax.TensorType(ndim=3))))
    assert_close(run(x), [[[[0, 3]]], [[[3, 0, 0, 12]]], [[[5, 13]]]])


def test_is_empty_decides_a_branch():
    def body(x):
        return relax.If(relay_ops.is_empty(x), relax.const(1), relax.const(2))

    run = compiled(Legalize(HOST)(module(body, SYMBOLIC[0], dataflow=False)))
    assert run(ROWS[:0]) + run(ROWS) == [1, 2]


@pytest.mark.parametrize("function", [relay_ops.sequence_pool, relay_ops.sequence_pad])
def test_bad_offsets_raise_and_the_machine_stays_usable(function):
    run = compiled(Legalize(HOST)(module(function, *SYMBOLIC)))
    for offsets in ([0, 3, 2, 4], [0, 9], [1, 4], []):
        with pytest.raises(ValueError, match=f"{function.__name__}: offsets"):
            run(ROWS, np.array(offsets, "int64"))
    assert len(run(ROWS, OFFSETS)[0]) == 3


def test_elementwise_ops_join_the_kernel():
    mod = module(lambda *r: R.negative(relay_ops.sequence_pool(*r)), *SYMBOLIC)
    legal = Legalize(HOST)(mod)
    assert calls(legal) == ["ext_sequence_pool"]
    assert_close(compiled(legal)(ROWS, OFFSETS), [[[-1, -2], [0, 0], [-15, -18]]])


@pytest.mark.parametrize("types", [(ROWS, OFFSETS), SYMBOLIC], ids=["static", "symbolic"])
@pytest.mark.parametrize(
    ("function", "keeps"),
    [
        (lambda x: R.nn.relu(x + x), True),
        (lambda x: R.matmul(x, relax.const(numbers(2, 5))), True),
        (lambda x: R.nn.softmax(x, 1), True),
        (lambda x: R.concat([x, x], 1), True),
        (lambda x: R.reshape(x, (-1, 1, 2)), True),
        (lambda x: relay_ops.split(x, 2, 1), True),
        (lambda x: R.nn.softmax(x, 0), False),
        (lambda x: R.flip(x, 0), False),
        (lambda x: R.concat([x, x], 0), False),
        (lambda x: R.reshape(x, (-1, 1)), False),
        (lambda x: relay_ops.slice(x, None, None, -1), False),
    ],
)
def test_map_keeps_offsets_only_with_the_rows(function, keeps, types):
    def body(rows, offsets):
        if keeps:
            result = Ragged(rows, offsets).map(function)
            assert (result[0] if isinstance(result, list) else result).offsets[0].same_as(offsets)
        else:
            with pytest.raises(ValueError, match="stale"):
                Ragged(rows, offsets).map(function)
        return rows

    module(body, *types)


@relay_ops.define_op("test.scaled")
def scaled(data: Type, *, by: float) -> Type:
    return data


def threads_share_rows(schedule):
    schedule.parallel(schedule.get_loops(get_block(schedule, "scaled"))[0])


scaled.implement(
    lambda data, *, by: te.compute(data.shape, lambda *i: data(*i) * by, name="scaled"),
    cpu=threads_share_rows,
)


@relay_ops.define_op("test.count_up")
def count_up(limit: Values) -> Type:
    relay_ops.infer_shape.require(limit[0] >= 0, "the limit must not be negative")
    return Type([limit[0]], "int64")


count_up.implement(lambda limit, *, shapes: te.compute(shapes[0], lambda i: i))


def test_a_users_ops():
    def body(x, limit):
        return [R.negative(scaled(x, by=0.5)), count_up(limit)]

    run = compiled(Legalize(HOST)(module(body, SYMBOLIC[0], ((1,), "int64"))))
    assert_close(run(ROWS, np.array([3])), [ROWS / -2, [0, 1, 2]])
    with pytest.raises(ValueError, match="count_up: the limit must not be negative"):
        run(ROWS, np.array([-1]))


def test_mistakes_are_reported_at_the_call():
    def body(x, unknown):
        with pytest.raises(ValueError, match="max_pool: kernel 9 does not fit axis W of size 2"):
            relay_ops.max_pool(x, 9)
        with pytest.raises(TypeError, match="max_pool: data must be a tensor of known rank"):
            relay_ops.max_pool(unknown, [2])
        return x

    module(body, ROWS, relax.TensorType())
    with pytest.raises(RuntimeError, match=r"max_pool: .* inside `with builder.function"):
        relay_ops.max_pool(relax.const(ROWS), 2)
