"""Slices that move up and padding that is dropped change no output."""

import json

import numpy as np
import pytest

import tvm_ext
from tests.onnx_models import assert_same, floats, on_runtime, parse

LOWEST = float(np.finfo("float32").min)
#: No padding, right, left, holes, and an empty text.
MASK = np.int64([[1] * 9, [1] * 4 + [0] * 5, [0] * 6 + [1] * 3, [1, 0, 0] * 3, [0] * 9])
IDS = np.random.default_rng(0).integers(50, size=MASK.shape)
MASKS = {
    "adds": "a{i} = Add (s{i}, terms)",
    "selects": "a{i} = Where (seen, s{i}, lowest)",
    "fills": "a{i} = Where (seen, s{i}, moderate)",
}
HEADS = {
    "first": "y = Gather <axis = 1> (x2, zero)",
    "mean": "c = Unsqueeze (real, two)  m = Mul (x2, c)  y = ReduceSum (m, one)",
    "all": "y = Identity (x2)",
}


def encoder(masking="adds", head="first", embedded=False):
    """Two layers of two heads."""
    weights = {"table": floats(50, 32), "g": floats(32)}
    lines = [
        "x0 = Identity (ids)" if embedded else "x0 = Gather (table, ids)",
        "real = Cast <to = 1> (mask)  wide = Unsqueeze (real, both)  seen = Cast <to = 9> (wide)",
        "gone = Sub (unit, wide)  terms = Mul (gone, lowest)",
    ]
    for i in range(2):
        for at, (name, order) in enumerate(
            {"q": "0,2,1,3", "k": "0,2,3,1", "v": "0,2,1,3"}.items()
        ):
            weights[f"w{name}{i}"] = np.roll(floats(32, 32), 3 * i + at) / 6
            lines.append(
                f"m{name}{i} = MatMul (x{i}, w{name}{i})  r{name}{i} = Reshape (m{name}{i}, apart)"
                f"  {name}{i} = Transpose <perm = [{order}]> (r{name}{i})"
            )
        lines.append(
            f"s{i} = MatMul (q{i}, k{i})  {MASKS[masking].format(i=i)}  p{i} = Softmax (a{i})"
            f"  o{i} = MatMul (p{i}, v{i})  t{i} = Transpose <perm = [0,2,1,3]> (o{i})"
            f"  j{i} = Reshape (t{i}, joined)  u{i} = MatMul (j{i}, wk{i})  e{i} = Add (u{i}, x{i})"
            f"  x{i + 1} = LayerNormalization (e{i}, g)"
        )
    text = f"""g ({"float[b,n,32]" if embedded else "int64[b,n]"} ids, int64[b,n] mask) => (y)
    <int64[4] apart = {{0, 0, 2, 16}}, int64[3] joined = {{0, 0, 32}}, int64[2] both = {{1, 2}},
     int64[1] one = {{1}}, int64[1] two = {{2}}, int64 zero = {{0}}, float unit = {{1}},
     float lowest = {{{LOWEST}}}, float moderate = {{-3}}> {{ {" ".join(lines)} {HEADS[head]} }}"""
    return parse(text, **weights)


def product_rows(model, feeds):
    """How many rows each product takes."""
    rows = (x for x in model.profile(feeds, 1).rows if x.ops[0] == "ext.packed_matmul")
    return [int(np.prod(json.loads(x.output.removeprefix("float32"))[:-1])) for x in rows]


@pytest.mark.parametrize(
    ("masking", "head", "first", "last"),
    [
        ("adds", "first", 29, 5),
        ("selects", "mean", 28, 28),
        ("adds", "all", 45, 45),
        ("fills", "first", 45, 5),
    ],
)
def test_a_padded_batch_costs_the_rows_that_count(masking, head, first, last):
    model, feeds = tvm_ext.compile(proto := encoder(masking, head)), {"ids": IDS, "mask": MASK}
    for given in (feeds, {name: x[:1] for name, x in feeds.items()}):
        assert_same(model.run(given), on_runtime(proto, given, optimized=False), atol=1e-4)
    rows = product_rows(model, feeds)
    assert (rows[0], rows[-1]) == (first, last)
    assert not any("ext.softmax" in row.ops for row in model.profile(feeds, 1).rows)
    assert len(model(IDS[:0], MASK[:0])) == 0


def test_a_nan_in_the_padding_still_shows():
    model, x = tvm_ext.compile(proto := encoder(embedded=True)), floats(5, 9, 32)
    x[1, 7, 0] = np.nan
    feeds = {"ids": x, "mask": MASK}
    assert_same(model.run(feeds), on_runtime(proto, feeds, optimized=False), atol=1e-4)
    assert np.isnan(model.run(feeds)[0]).any(1).tolist() == [False, True, False, False, False]


@pytest.mark.parametrize(("key", "last"), [(np.s_[:, -1:], 5), (np.s_[-2, ..., 1::9], 9)])
def test_slices(key, last):
    proto, feeds = encoder(head="all"), {"ids": IDS, "mask": MASK}
    model = tvm_ext.compile(proto, slices={"y": key})
    assert_same(model.run(feeds), [on_runtime(proto, feeds, optimized=False)[0][key]], atol=1e-4)
    assert product_rows(model, feeds)[-1] == last


@pytest.mark.parametrize(
    ("slices", "message"),
    [
        ({"z": 0}, "slices names 'z'"),
        ({"y": np.s_[0, 0, 0]}, "rank 2"),
        ({"y": np.s_[:, 3]}, "out of range"),
        ({"y": [0, 1]}, "must be a slice"),
    ],
)
def test_a_wrong_slice_is_refused(slices, message):
    with pytest.raises(ValueError, match=message):
        tvm_ext.compile(parse("g (float[2,3] x) => (y) { y = Neg (x) }"), slices=slices)


def test_a_profile_says_why_a_softmax_is_alone():
    text = """g (float[5,5] x) => (y)
    { s = MatMul (x, x)  t = Tanh (s)  p = Softmax (t)  y = MatMul (p, x) }"""
    profile = tvm_ext.compile(parse(text)).profile({"x": floats(5, 5)}, 1)
    assert "not fused into an attention, since its scores pass through ext.activation" in str(
        profile
    )
