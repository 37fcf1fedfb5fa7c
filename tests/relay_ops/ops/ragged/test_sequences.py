"""The functions on ragged tensors, against NumPy on lists of sequences and against PyTorch."""

import functools
import itertools

import numpy as np
import pytest
import torch
import tvm
from tvm import relay

import relay_ops as ops
from relay_ops import Ragged
from tests.executors import as_module, on_graph, on_vm

WIDTH, TABLE = 10, 7
BATCHES = {
    "mixed": [2, 0, 5, 1],
    "empty ends": [0, 0, 3, 0],
    "no rows": [0, 0],
    "no sequences": [],
    "one row": [1],
    "more sequences than rows": [0, 1] + [0] * 20 + [1],
    "one very long": [1, 20_000, 0, 2],
}
POOLS = {
    "sum": lambda s: s.sum(0),
    "mean": lambda s: s.mean(0),
    "sqrt": lambda s: s.sum(0) / np.sqrt(len(s)),
    "max": lambda s: s.max(0),
    "min": lambda s: s.min(0),
    "first": lambda s: s[0],
    "last": lambda s: s[-1],
}


class Batch:
    """Seeded inputs for sequences of the given lengths."""

    def __init__(self, lengths, index="int64"):
        rng, count, rows = np.random.default_rng(len(lengths)), len(lengths), sum(lengths)
        self.lengths = np.array(lengths, index)
        self.offsets = np.cumsum([0, *lengths]).astype(index)
        self.x = rng.integers(-20, 20, (rows, WIDTH)).astype("float32") / 4
        self.items = rng.normal(size=(count, WIDTH)).astype("float32")
        self.padded = rng.normal(size=(count, max(lengths, default=0) + 1, 3)).astype("float32")
        self.ids = rng.integers(0, TABLE, rows).astype(index)
        self.factors = rng.integers(-4, 4, rows).astype("float32")
        self.table = rng.integers(-20, 20, (TABLE, WIDTH)).astype("float32") / 4
        self.filter = rng.integers(-4, 4, (3 * WIDTH, 4)).astype("float32")
        self.starts, self.sizes = self.lengths // 3, self.lengths // 2
        self.repeats = np.cumsum([0, *(np.arange(count) + 2) % 3]).astype(index)

    def cut(self, rows):
        return [rows[start:stop] for start, stop in itertools.pairwise(self.offsets)]

    @property
    def sequences(self):
        return self.cut(self.x)


class Inputs:
    """A variable for each array of a batch."""

    def __init__(self, batch, dynamic):
        for name, array in vars(batch).items():
            free = 0 if not dynamic or name in ("table", "filter") else 1 + (name == "padded")
            shape = [relay.Any()] * free + list(array.shape[free:])
            setattr(self, name, relay.var(name, shape=shape, dtype=str(array.dtype)))
        self.ragged = Ragged(self.x, self.offsets)


def join(sequences, row=(WIDTH,), dtype="float32"):
    """The rows and offsets of a list of sequences."""
    rows = np.concatenate([np.empty((0, *row), dtype), *sequences]).astype(dtype)
    return [rows, np.cumsum([0, *map(len, sequences)])]


def stack(rows, shape=(WIDTH,), dtype="float32"):
    return [np.array(rows, dtype).reshape(len(rows), *shape)]


def pooled(sequences, mode, pad=0):
    return stack([POOLS[mode](s) if len(s) else np.full(WIDTH, pad) for s in sequences])


def padded(batch, length, value):
    result = np.empty((len(batch.lengths), length, WIDTH), "float32")
    result[:] = value
    for target, sequence in zip(result, batch.sequences, strict=True):
        target[: len(sequence)] = sequence
    return [result]


def windows(sequence, start, size, pad=0):
    """For each row, the rows from `start` away, side by side."""
    border = np.full((9, *sequence.shape[1:]), pad, sequence.dtype)
    framed = np.concatenate([border, sequence, border])
    return np.column_stack([framed[9 + start + k :][: len(sequence)] for k in range(size)])


def torch_bag(b, mode, weighted=False, padding_idx=None):
    if not len(b.lengths):
        return stack([])
    ids, table, offsets, factors = map(torch.from_numpy, (b.ids, b.table, b.offsets, b.factors))
    options = {"per_sample_weights": factors if weighted else None, "padding_idx": padding_idx}
    bags = torch.nn.functional.embedding_bag(ids, table, offsets[:-1], mode=mode, **options)
    return [bags.numpy()]


def bag(v, mode, **options):
    return ops.embedding_bag(v.table, v.ids, v.offsets, mode, **options)


def softmax(sequence):
    return torch.softmax(torch.from_numpy(sequence).double(), 0).numpy()


#: name: (the expression, its right value). These have static shapes if their inputs do.
STATIC = {
    **{
        f"pool {mode}": (
            lambda v, mode=mode: ops.sequence_pool(v.ragged, mode, pad_value=-7.5),
            lambda b, mode=mode: pooled(b.sequences, mode, -7.5),
        )
        for mode in POOLS
    },
    **{
        f"bag {mode}, padding {padding}": (
            functools.partial(bag, mode=mode, padding_idx=padding),
            functools.partial(torch_bag, mode=mode, padding_idx=padding),
        )
        for mode, padding in [("sum", None), ("mean", None), ("mean", 2), ("max", -1)]
    },
    "weighted bag": (
        lambda v: bag(v, "sum", per_sample_weights=v.factors, padding_idx=0),
        lambda b: torch_bag(b, "sum", weighted=True, padding_idx=0),
    ),
    "embedding": (
        lambda v: ops.embedding(v.table, Ragged(v.ids, v.offsets)),
        lambda b: join(b.cut(b.table[b.ids])),
    ),
    "softmax": (
        lambda v: ops.sequence_softmax(v.ragged),
        lambda b: join([softmax(s) for s in b.sequences]),
    ),
    "reverse": (
        lambda v: ops.sequence_reverse(v.x, v.offsets),
        lambda b: join([s[::-1] for s in b.sequences])[:1],
    ),
    "reverse vector": (
        lambda v: ops.sequence_reverse(v.factors, v.offsets),
        lambda b: join([s[::-1] for s in b.cut(b.factors)], ())[:1],
    ),
    "expand rows": (
        lambda v: ops.sequence_expand(v.items, v.ragged),
        lambda b: [b.items.repeat(b.lengths, 0)],
    ),
    "expand_as": (
        lambda v: ops.sequence_expand_as(v.items, v.ragged),
        lambda b: [b.items.repeat(b.lengths, 0), b.offsets],
    ),
    "concat": (
        lambda v: ops.sequence_concat([v.ragged, v.ragged.map(relay.negative), v.ragged]),
        lambda b: join([np.concatenate([s, -s, s]) for s in b.sequences]),
    ),
    "lengths": (lambda v: ops.sequence_lengths(v.ragged), lambda b: [b.lengths]),
    "from_lengths": (lambda v: Ragged.from_lengths(v.x, v.lengths), lambda b: [b.x, b.offsets]),
    "pad to a length": (
        lambda v: ops.sequence_pad(v.ragged, pad_value=np.arange(WIDTH), length=20_001),
        lambda b: padded(b, 20_001, np.arange(WIDTH)),
    ),
    "mask to a length": (
        lambda v: ops.sequence_mask(v.lengths, 3, "bool"),
        lambda b: [np.arange(3) < b.lengths[:, None]],
    ),
    "reshape": (
        lambda v: ops.sequence_reshape(v.ragged, 5),
        lambda b: join([s.reshape(-1, 5) for s in b.sequences], (5,)),
    ),
    "enumerate": (
        lambda v: ops.sequence_enumerate(v.ids, v.offsets, size=3, pad_value=-1),
        lambda b: join([windows(s, 0, 3, -1) for s in b.cut(b.ids)], (3,), "int64")[:1],
    ),
    **{
        f"conv from {start}": (
            lambda v, start=start: ops.sequence_conv(
                v.ragged, weight=v.filter, size=3, start=start
            ),
            lambda b, at=at: join([windows(s, at, 3) @ b.filter for s in b.sequences], (4,)),
        )
        for start, at in [(None, -1), (2, 2), (-4, -4)]
    },
    "fused epilogue": (
        lambda v: relay.nn.relu(ops.sequence_pool(v.ragged, "mean") + v.items),
        lambda b: [np.maximum(pooled(b.sequences, "mean")[0] + b.items, 0)],
    ),
}
#: The shapes of these depend on the offsets.
DYNAMIC = {
    "expand by offsets": (
        lambda v: ops.sequence_expand(v.items, v.offsets),
        lambda b: [b.items.repeat(b.lengths, 0)],
    ),
    "expand sequences": (
        lambda v: ops.sequence_expand(v.ragged, v.repeats),
        lambda b: join(
            [b.sequences[i] for i, n in enumerate(np.diff(b.repeats)) for _ in range(n)]
        ),
    ),
    "slice": (
        lambda v: ops.sequence_slice(v.ragged, v.starts, v.sizes),
        lambda b: join([s[len(s) // 3 :][: len(s) // 2] for s in b.sequences]),
    ),
    "pad": (
        lambda v: ops.sequence_pad(v.x, v.offsets, -9),
        lambda b: padded(b, b.lengths.max(initial=0), -9),
    ),
    "unpad": (
        lambda v: ops.sequence_unpad(v.padded, v.lengths),
        lambda b: join([s[:n] for s, n in zip(b.padded, b.lengths, strict=True)], (3,)),
    ),
    "mask": (
        lambda v: ops.sequence_mask(v.lengths),
        lambda b: [(np.arange(b.lengths.max(initial=0)) < b.lengths[:, None]).astype("int64")],
    ),
}
CASES = STATIC | DYNAMIC


def parts(value):
    return [value.data, *value.offsets] if isinstance(value, Ragged) else [value]


def compile_all(results, executor):
    """One model for a dict of results; gives a function from inputs to the same dict of arrays."""
    fields = {name: parts(value) for name, value in results.items()}
    run = executor(as_module(itertools.chain(*fields.values())))

    def results_of(feeds):
        outputs = iter(run(feeds))
        return {name: [next(outputs) for _ in each] for name, each in fields.items()}

    return results_of


def assert_same(got, want, name, tolerance=1e-4):
    for found, right in zip(got, want, strict=True):
        assert (found.shape, found.dtype.kind) == (right.shape, right.dtype.kind), name
        np.testing.assert_allclose(found, right, tolerance, tolerance / 1e3, err_msg=name)


@pytest.fixture(scope="module")
def any_batch():
    inputs = Inputs(Batch([1]), dynamic=True)
    return compile_all({name: build(inputs) for name, (build, _) in CASES.items()}, on_vm)


@pytest.mark.parametrize("lengths", BATCHES.values(), ids=BATCHES)
def test_one_vm_model_serves_any_batch(any_batch, lengths):
    batch = Batch(lengths)
    for name, got in any_batch(vars(batch)).items():
        assert_same(got, CASES[name][1](batch), name)


@pytest.mark.parametrize("lengths", ["mixed", "no sequences"])
def test_static_shapes_run_on_the_graph_executor_with_int32_offsets(lengths):
    batch = Batch(BATCHES[lengths], "int32")
    inputs = Inputs(batch, dynamic=False)
    run = compile_all({name: build(inputs) for name, (build, _) in STATIC.items()}, on_graph)
    for name, got in run(vars(batch)).items():
        assert_same(got, STATIC[name][1](batch), name)


def test_static_inputs_with_dynamic_results_and_int32_offsets():
    batch = Batch(BATCHES["mixed"], "int32")
    inputs = Inputs(batch, dynamic=False)
    run = compile_all({name: build(inputs) for name, (build, _) in DYNAMIC.items()}, on_vm)
    for name, got in run(vars(batch)).items():
        assert_same(got, DYNAMIC[name][1](batch), name)


def test_dtypes():
    column, offsets = np.array([100, 100, 101, -7, -8]), np.array([0, 3, 3, 5])
    table = [
        ("int8", "mean", [100, 0, -7]),  # the sum overflows int8; means round toward zero
        ("int8", "min", [100, 0, -8]),
        ("uint8", "max", [101, 0, 249]),
        ("int32", "sum", [301, 0, -15]),
        ("int64", "mean", [100, 0, -7]),
        ("float16", "mean", [100.3125, 0, -7.5]),
        ("float64", "sqrt", [301 / 3**0.5, 0, -15 / 2**0.5]),
        ("bfloat16", "mean", [100.5, 0, -7.5]),
        ("bool", "reverse", [True] * 5),
        ("int16", "reverse", [101, 100, 100, -8, -7]),
        ("float16", "softmax", [0.2119, 0.2119, 0.5761, 0.7311, 0.2689]),
    ]
    x, at = (
        relay.var("x", shape=(5, 2, 9), dtype="int32"),
        relay.var("at", shape=(4,), dtype="int64"),
    )
    results = {}
    for dtype, mode, _ in table:
        source = relay.cast(x, "float32") if "float" in dtype else x
        rows = Ragged(relay.cast(source, dtype), at)
        others = {"reverse": ops.sequence_reverse, "softmax": ops.sequence_softmax}
        result = parts(others[mode](rows) if mode in others else ops.sequence_pool(rows, mode))[0]
        assert relay.transform.InferTypeLocal(result).dtype == dtype
        if dtype == "bfloat16":  # NumPy has none
            result = relay.cast(relay.annotation.stop_fusion(result), "float32")
        results[dtype, mode] = result
    feeds = {"x": np.tile(column[:, None, None], (1, 2, 9)).astype("int32"), "at": offsets}
    got = compile_all(results, on_graph)(feeds)
    for dtype, mode, want in table:
        want = np.tile(np.array(want, "float64")[:, None, None], (1, 2, 9))
        np.testing.assert_allclose(got[dtype, mode][0], want, 1e-3, err_msg=f"{dtype} {mode}")


def test_float16_sums_in_float32_and_specials_stay_in_their_sequence():
    nan, inf = np.nan, np.inf
    x = Ragged.from_list([[1] * 4096, [1, nan, 2], [-inf, -inf], [inf, 1], [3]], dtype="float16")
    rows = Ragged(relay.var("x", shape=x.data.shape, dtype="float16"), x.offsets)
    run = compile_all({m: ops.sequence_pool(rows, m) for m in ("sum", "max", "min")}, on_graph)
    got = run({"x": x.data})
    np.testing.assert_array_equal(got["sum"][0], [4096, nan, -inf, inf, 3])
    np.testing.assert_array_equal(got["max"][0], [1, nan, -inf, inf, 3])
    np.testing.assert_array_equal(got["min"][0], [1, nan, -inf, 1, 3])


BAD_OFFSETS = [
    ({"offsets": [1, 2, 2, 7, 8]}, "offsets must start at 0"),
    ({"offsets": [0, 7, 2, 7, 8]}, "offsets must not decrease"),
    ({"offsets": [0, -(2**62), 2, 7, 8]}, "offsets must (not decrease|ascend)"),
    ({"offsets": [0, 2, 2, 7, 7]}, "offsets must end at the number of rows"),
    ({"offsets": [0, 2, 2, 7, 2**40]}, "offsets must (end at|ascend from 0 to) the number of rows"),
]
BAD_IDS = [({"ids": [0] * 7 + [bad]}, "an id lies outside the table") for bad in (-1, TABLE, 2**32)]
BAD_DATA = [
    ("pool max", "sequence_pool", BAD_OFFSETS),
    ("pool last", "sequence_pool", BAD_OFFSETS),
    ("weighted bag", "embedding_bag", BAD_OFFSETS + BAD_IDS),
    ("embedding", "embedding", BAD_IDS),
    ("reverse", "sequence_reverse", BAD_OFFSETS),
    ("expand_as", "sequence_expand_as", BAD_OFFSETS),
    ("concat", "sequence_concat", BAD_OFFSETS),
    ("enumerate", "sequence_context", BAD_OFFSETS),
    ("reshape", "sequence_reshape", BAD_OFFSETS),
    ("pad", "sequence_pad", BAD_OFFSETS),
    (
        "expand by offsets",
        "sequence_repeat",
        [
            ({"offsets": [0, 2, 2, 7, -1]}, "offsets must not be negative"),
            ({"offsets": [0, 9, 2, 7, 8]}, "offsets must not decrease"),
            ({"offsets": [0, 2, 2, 7, 2**40]}, r"more than 2\^31 - 1 elements"),
        ],
    ),
    (
        "slice",
        "sequence_slice",
        [
            ({"starts": [2, 0, 0, 0]}, "a slice lies outside its sequence"),
            ({"starts": [0, 0, -1, 0]}, "a slice lies outside its sequence"),
            ({"sizes": [0, 1, 0, 0]}, "a slice lies outside its sequence"),
        ],
    ),
    (
        "unpad",
        "",
        [
            ({"lengths": [2, 0, 7, 1]}, "sequence_unpad: a length exceeds the padded length"),
            ({"lengths": [2, -1, 5, 1]}, "a length is negative"),
        ],
    ),
]


@pytest.mark.parametrize(("name", "op", "faults"), BAD_DATA, ids=[row[0] for row in BAD_DATA])
def test_bad_data_is_an_error_and_the_executor_stays_usable(name, op, faults):
    batch, (build, reference) = Batch(BATCHES["mixed"]), CASES[name]
    executor = on_graph if name in STATIC else on_vm
    run = compile_all({name: build(Inputs(batch, dynamic=False))}, executor)
    for changes, message in faults:
        with pytest.raises(tvm.TVMError, match=f"{op}.*{message}"):
            run(vars(batch) | {key: np.array(value) for key, value in changes.items()})
        assert_same(run(vars(batch))[name], reference(batch), name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"offsets": np.zeros(0, "int64")}, "offsets needs at least one entry"),
        ({"items": np.zeros((3, WIDTH), "float32")}, "rows for . sequences"),
        ({"factors": np.zeros(9, "float32")}, "per_sample_weights has shape|must end at"),
    ],
)
def test_dynamic_shapes_that_disagree_are_an_error(any_batch, changes, message):
    batch = Batch(BATCHES["mixed"])
    with pytest.raises(tvm.TVMError, match=message):
        any_batch(vars(batch) | changes)
    assert_same(any_batch(vars(batch))["lengths"], [batch.lengths], "lengths")


def test_sequences_that_do_not_fit_are_an_error():
    v = Inputs(batch := Batch(BATCHES["mixed"]), dynamic=False)
    for result, message in [
        (ops.sequence_pad(v.ragged, length=4), "sequence_pad: a sequence is longer than length"),
        (ops.sequence_reshape(v.ragged, 4), "a sequence does not fill whole rows of 4"),
    ]:
        with pytest.raises(tvm.TVMError, match=message):
            on_graph(as_module(parts(result)))(vars(batch))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: ops.sequence_pool(v.x), "sequence_pool: needs offsets"),
        (lambda v: ops.sequence_pool(v.ragged, "median"), "sequence_pool: mode 'median' is none"),
        (lambda v: ops.sequence_pool(v.x, v.factors), "sequence_pool: offsets must have one of"),
        (lambda v: ops.sequence_pool(np.ones(3), v.offsets), "sequence_pool: data must be an expr"),
        (lambda v: ops.sequence_pool(v.ids, v.offsets, "sqrt"), "sequence_pool: data must have"),
        (lambda v: ops.sequence_pool(v.ids, v.offsets, pad_value=0.5), "0.5 does not fit int64"),
        (lambda v: bag(v, "max", per_sample_weights=v.factors), "need mode 'sum', not 'max'"),
        (lambda v: bag(v, "sum", padding_idx=TABLE), "padding_idx 7 is outside a table of 7"),
        (lambda v: ops.embedding(v.table, v.factors), "embedding: ids must have one of"),
        (lambda v: ops.sequence_softmax(v.ids, v.offsets), "sequence_softmax: data must hold"),
        (lambda v: ops.sequence_expand(v.items, v.ragged, 1), "level 1 is outside 1 levels"),
        (lambda v: ops.sequence_expand_as(v.x, v.ragged), "data has 8 rows for 4 sequences"),
        (lambda v: ops.sequence_concat([]), "sequence_concat: needs at least one part"),
        (lambda v: ops.sequence_concat([v.ragged, Ragged(v.x, v.ids)]), "sequence_concat: other"),
        (lambda v: ops.sequence_slice(v.ragged, v.ids, v.sizes), r"starts must have shape \(4\)"),
        (lambda v: ops.sequence_pad(v.ragged, length=-2), "sequence_pad: length -2 must not"),
        (lambda v: ops.sequence_pad(v.ragged, pad_value=[1, 2]), "pad_value must have shape"),
        (lambda v: ops.sequence_pad(v.ids, v.offsets, 0.5), "sequence_pad: pad_value 0.5 does not"),
        (lambda v: ops.sequence_unpad(v.factors, v.lengths), "sequence_unpad: data must have rank"),
        (lambda v: ops.sequence_mask(v.lengths, dtype="text"), "sequence_mask: dtype 'text'"),
        (lambda v: ops.sequence_reshape(v.ragged, 7), "does not fill whole rows of 7"),
        (lambda v: ops.sequence_enumerate(v.ragged, size=0), "sequence_enumerate: size 0 must be"),
        (lambda v: ops.sequence_conv(v.ragged, weight=v.filter, size=2), "sequence_conv: weight"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(Inputs(Batch(BATCHES["mixed"]), dynamic=False))
