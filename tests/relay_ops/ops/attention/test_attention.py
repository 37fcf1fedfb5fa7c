"""Attention against PyTorch in float64, on hard values."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from tvm import relay

import relay_ops
from tests.executors import HOST, as_module, on_graph, on_vm
from tvm_ext.testing.sample import seeded

LOWEST = np.finfo("float32").min
#: Queries and keys: one of each, ends of panels and blocks, and more queries than keys.
LENGTHS = [(1, 1), (2, 300), (17, 49), (65, 97), (41, 5)]


def unfused(query, key, value, mask=0):
    query, key, value = (torch.tensor(each).double() for each in (query, key, value))
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT / query.shape[-1] ** 0.5 + torch.as_tensor(mask)
    return (scores.softmax(-1) @ value).numpy()


def tensors(queries, keys, scale=1):
    random = np.random.default_rng(queries)
    shapes = (2, 4, queries, 18), (2, 2, keys, 18), (2, 2, keys, 23)
    query, key, value = (random.standard_normal(each, "float32") for each in shapes)
    return {"query": query * scale, "key": key, "value": value}


def compiled(*more, **options):
    shapes = {"query": (4, 18), "key": (2, 18), "value": (2, 23)}
    inputs = [relay.var(n, shape=(2, h, relay.Any(), size)) for n, (h, size) in shapes.items()]
    run = on_vm(as_module([relay_ops.attention(*inputs, *more, **options)]), target=HOST)
    return lambda feeds, **others: run(feeds | others)[0]


def test_additive_masks_and_huge_logits():
    run = compiled(relay.var("mask", shape=(2, 1, relay.Any(), relay.Any())))
    for queries, keys in LENGTHS:
        for hidden, scale in [(-np.inf, 1), (LOWEST, 1), (-1e4, 1), (-np.inf, 300)]:
            feeds, mask = tensors(queries, keys, scale), seeded(2, 1, queries, keys)
            mask[0, :, :, : keys // 2] = mask[1, :, :, keys // 3 + 1 :] = hidden
            if hidden != -1e4:  # which in float32 would round the scores of such a row
                mask[1, :, -1] = hidden
            right = unfused(*feeds.values(), mask)
            np.testing.assert_allclose(run(feeds, mask=mask), right, 0, 2e-6 * max(scale, 2))


def test_a_boolean_mask_with_zeros_for_a_hidden_row():
    mask = relay.var("mask", shape=(relay.Any(), relay.Any()), dtype="bool")
    run = compiled(mask, zero_if_masked=True)
    for queries, keys in LENGTHS:
        feeds, mask = tensors(queries, keys), seeded(queries, keys) > 0
        mask[0] = False
        given = [torch.tensor(each).double() for each in feeds.values()]
        right = functional.scaled_dot_product_attention(*given, torch.tensor(mask), enable_gqa=True)
        np.testing.assert_allclose(run(feeds, mask=mask), right, 0, 4e-6)


def test_a_causal_cache_that_is_partly_filled():
    run = compiled(causal="end", lengths=relay.var("lengths", shape=(2,), dtype="int32"))
    for queries, keys in LENGTHS[:4]:
        feeds, lengths = tensors(queries, keys), np.array([keys, queries], "int32")
        seen = np.stack([np.tri(queries, keys, each - queries) for each in lengths])[:, None]
        right = unfused(*feeds.values(), np.where(seen, 0, -np.inf))
        feeds["key"][1, :, queries:] = feeds["value"][1, :, queries:] = np.nan
        np.testing.assert_allclose(run(feeds, lengths=lengths), right, 0, 4e-6)


@pytest.mark.parametrize("causal", [False, True])
def test_ragged_sequences(causal):
    offsets = relay.var("offsets", shape=(relay.Any(),), dtype="int64")
    x = relay_ops.Ragged(relay.var("x", shape=(relay.Any(), 12)), [offsets])
    y = relay_ops.attention(x, x, x, heads=3, causal=causal)
    run = on_vm(as_module([y.data]), target=HOST)
    for lengths in [(1, 0, 67, 9, 0), (0,), (33,)]:
        rows, parts = seeded(sum(lengths), 12), []
        for each in torch.tensor(rows).double().split(lengths):
            heads = each.unflatten(1, (3, 4)).transpose(0, 1)
            part = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=causal)
            parts.append(part.transpose(0, 1).flatten(1))
        [ours] = run({"x": rows, "offsets": np.cumsum([0, *lengths])})
        np.testing.assert_allclose(ours, torch.cat(parts), 0, 1e-5)


@pytest.mark.parametrize(("queries", "keys"), [(1, 200), (66, 66), (49, 49)])
def test_static_lengths_with_a_few_left_over(queries, keys):
    feeds = tensors(queries, keys)
    inputs = [relay.var(name, shape=each.shape) for name, each in feeds.items()]
    [ours] = on_graph(as_module([relay_ops.attention(*inputs, causal="end")]), target=HOST)(feeds)
    mask = np.where(np.tri(queries, keys, keys - queries), 0, -np.inf)
    np.testing.assert_allclose(ours, unfused(*feeds.values(), mask), 0, 4e-6)


def test_a_sliding_window_on_a_cache_that_is_partly_filled():
    lengths = relay.var("lengths", shape=(2,), dtype="int32")
    run = compiled(causal="end", lengths=lengths, window=20)
    for queries, keys in [(1, 300), (17, 49), (65, 97)]:
        feeds, given = tensors(queries, keys), np.int32([keys, keys - 9])
        ages = given.reshape(2, 1, 1, 1) - queries + np.arange(queries)[:, None] - np.arange(keys)
        right = unfused(*feeds.values(), np.where((ages >= 0) & (ages < 20), 0, -np.inf))
        np.testing.assert_allclose(run(feeds, lengths=given), right, 0, 4e-6)
