"""Contexts, against ONNX Runtime with the state passed by hand."""

import itertools
import pickle

import numpy as np
import pytest

import tvm_ext
from tests import decoders
from tests.decoders import PLACES, WORDS, as_past, empty_past
from tests.onnx_models import assert_same, floats, on_runtime, parse

TOKENS = np.random.default_rng(0).integers(WORDS, size=(2, PLACES + 1))


@pytest.fixture(scope="module")
def decoder():
    proto = decoders.genai(window=150)
    return proto, tvm_ext.compile(proto, threads=3)


def feeds(start, stop, batch=1):
    return {
        "input_ids": TOKENS[:batch, start:stop],
        "attention_mask": np.ones((batch, stop), "int64"),
    }


def test_a_prompt_and_steps_through_several_growths(decoder):
    proto, model = decoder
    context, past, cuts = (
        model.context(),
        empty_past(model, 1),
        [0, 5, 6, 9, 135, 136, 137, 390, 391],
    )
    assert [each.name for each in context.inputs + context.outputs] == [*feeds(0, 1), "logits"]
    for start, stop in itertools.pairwise(cuts):
        logits, *presents = on_runtime(proto, feeds(start, stop) | past)
        assert_same(context.run(feeds(start, stop)), [logits], atol=1e-4)
        assert_same(model.run(feeds(start, stop) | past), [logits, *presents], atol=1e-4)
        past = as_past(past, presents)
    assert ["in place"] in model._runner.manifest.methods.values()


def test_a_padded_batch(decoder):
    proto, model = decoder
    context, past = model.context(), empty_past(model, 2)
    for start, stop in ((0, 7), (7, 8), (8, 9)):
        given = feeds(start, stop, 2)
        given["attention_mask"][1, 4:7] = 0
        logits, *presents = on_runtime(proto, given | past)
        assert_same([context(**given)[:, :4]], [logits[:, :4]], atol=1e-4)
        past = as_past(past, presents)


def test_contexts_are_independent_and_outlive_refusals(decoder):
    first, second = (pickle.loads(pickle.dumps(decoder[1])).context() for _ in range(2))
    first.run(feeds(0, 3, 2))
    first.reset()
    for context in (first, second):
        context.run(feeds(0, PLACES - 1))
    wrong = feeds(PLACES - 1, PLACES) | {"input_ids": [[WORDS]]}
    for given, message in [
        (feeds(PLACES - 1, PLACES + 1), "position lies outside the table"),
        (feeds(PLACES - 1, PLACES, 2), "another batch size"),
        (wrong, "out of range"),
    ]:
        with pytest.raises(ValueError, match=message):
            first.run(given)
    np.testing.assert_array_equal(*(x.run(feeds(PLACES - 1, PLACES)) for x in (first, second)))


def test_a_tied_embedding_is_stored_once(decoder):
    ops = [op for each in decoder[1]._runner.manifest.kernels.values() for op in each.ops]
    assert "ext.packed_rows" in ops and "ext.quantized_rows" not in ops


def test_the_cache_of_onnx_attention():
    text = """g (float[b,4,n,16] q, float[b,2,n,16] k, float[b,2,p,16] pk, float[b,2,p,16] pv)
    => (float[b,4,n,16] y, float[b,2,t,16] nk, float[b,2,t,16] nv)
    { v = Neg (k)  y, nk, nv = Attention <is_causal = 1> (q, k, v, "", pk, pv) }"""
    model = tvm_ext.compile(proto := parse(text, 23), state={"pk": "nk", "pv": "nv"})
    context, past = model.context(), dict.fromkeys(("pk", "pv"), floats(2, 2, 0, 16))
    for count in (20, 1, 150, 2):
        given = {"q": floats(2, 4, count, 16), "k": floats(2, 2, count, 16)}
        y, *presents = on_runtime(proto, given | past)
        assert_same(context.run(given), [y])
        past = as_past(past, presents)
    assert ["in place"] in model._runner.manifest.methods.values()


@pytest.mark.parametrize("shapes", [None, {"b": 2, "n": 3}])
def test_a_streaming_lstm(shapes):
    text = """g (float[n,b,4] x, float[1,b,5] h, float[1,b,5] c)
    => (y, float[1,b,5] h2, float[1,b,5] c2)
    { y, h2, c2 = LSTM <hidden_size = 5> (x, w, r, "", "", h, c) }"""
    proto, x = parse(text, w=floats(1, 20, 4), r=floats(1, 20, 5)), floats(9, 2, 4)
    context = tvm_ext.compile(proto, shapes=shapes, state={"h": "h2", "c": "c2"}).context()
    whole = on_runtime(proto, {"x": x, "h": floats(1, 2, 5) * 0, "c": floats(1, 2, 5) * 0})
    for _ in range(2):
        assert_same([np.concatenate(list(map(context, np.split(x, 3))))], whole[:1])
        context.reset()


def test_a_state_shares_no_memory_with_what_the_caller_holds():
    text = """g (float[n,40000] x, float[n,40000] a, float[n,40000] b)
    => (float[n,40000] y, float[n,40000] a2, float[n,40000] b2)
    { s = Add (a, b)  y = Add (s, x)  a2 = Identity (x)  b2 = Identity (y) }"""
    context = tvm_ext.compile(parse(text), state={"a": "a2", "b": "b2"}).context()
    x = np.ones((1, 40000), "float32")
    context(x)[...], x[...] = 100, 10
    assert (context(x) == 12).all()


def test_an_empty_present_of_a_branch_keeps_the_past():
    text = """g (float[b,n] x, bool cached, float[b,p] past) => (float[b,1] y, float[b,t] present)
    <int64[1] one = {1}, float[0,1] none = {}> { y, present = If (cached) <
        then_branch = t () => (a, e) { a = ReduceSum (past, one)  e = Identity (none) },
        else_branch = f () => (c, d) { d = Neg (x)  c = ReduceSum (d, one) }> }"""
    context = tvm_ext.compile(parse(text), state={"past": "present"}).context()
    sums = [context([[1.0, each]], each > 2).item() for each in (2.0, 3.0, 4.0)]
    assert sums == [-3, -3, -3]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"z": "y"}, "state names 'z'"),
        ({"x": "z"}, "outputs are"),
        ({"x": "y"}, "cannot take"),
        (None, "has no state"),
    ],
)
def test_a_wrong_state_is_refused(state, message):
    proto = parse("g (float[2,3] x) => (float[3,2] y) { y = Transpose (x) }")
    with pytest.raises(ValueError, match=message):
        tvm_ext.compile(proto, state=state).context()
