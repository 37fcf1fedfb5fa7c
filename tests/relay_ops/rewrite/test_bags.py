"""Embedding bags go straight into their concatenation, with PyTorch's results."""

import numpy as np
import pytest
import torch
from tvm import relay

import relay_ops
import tvm_ext
from tests.executors import as_module

BAGS, IDS, WIDTH = 37, 3000, 20


def model(join, dynamic=False, shown=False):
    """The compiled model, its inputs and its right outputs. Threads share the long first bag."""
    draw = np.random.default_rng(0)
    feeds = {
        "x": draw.standard_normal((BAGS, WIDTH), "float32"),
        "ids": draw.integers(0, 50, IDS),
        "offsets": np.int64([0, *np.sort(draw.integers(IDS - 60, IDS, BAGS - 1)), IDS]),
        "factors": draw.standard_normal(IDS, "float32"),
    }
    x, ids, offsets, factors = (
        relay.var(
            name, shape=(relay.Any() if dynamic else len(a), *a.shape[1:]), dtype=a.dtype.name
        )
        for name, a in feeds.items()
    )
    given = {name: torch.from_numpy(each) for name, each in feeds.items()}
    ours, theirs = [x], [given["x"]]
    for mode, weighted, padding in [("max", False, None), ("mean", False, 7), ("sum", True, None)]:
        table = draw.standard_normal((50, WIDTH), "float32")
        ours.append(
            relay_ops.embedding_bag(
                relay.const(table),
                ids,
                offsets,
                mode,
                per_sample_weights=factors if weighted else None,
                padding_idx=padding,
            )
        )
        theirs.append(
            torch.nn.functional.embedding_bag(
                given["ids"],
                torch.from_numpy(table).double(),
                given["offsets"][:-1],
                mode=mode,
                per_sample_weights=given["factors"].double() if weighted else None,
                padding_idx=padding,
            )
        )
    whole = JOINS[join](ours)
    right = torch.stack(theirs, 1) if join == "stack" else torch.cat(theirs, int(join == "columns"))
    outputs = [relay.nn.relu(whole), *ours[1:2] * shown]
    return tvm_ext.compile(as_module(outputs)), feeds, [right.relu(), *theirs[1:2] * shown]


JOINS = {
    "stack": lambda parts: relay.concatenate([relay.expand_dims(each, 1) for each in parts], 1),
    "columns": lambda parts: relay.concatenate(parts, -1),
    "rows": lambda parts: relay.concatenate(parts, 0),
}


@pytest.mark.parametrize(
    ("join", "dynamic", "shown", "kernels"),
    [
        ("stack", False, False, {"ext.stacked_bags"}),
        ("stack", True, False, {"ext.stacked_bags"}),
        ("columns", False, True, {"ext.stacked_bags", "ext.embedding_bag"}),
        ("rows", False, False, {"ext.concat", "ext.embedding_bag", "ext.weighted_embedding_bag"}),
    ],
)
def test_bags_and_their_concatenation(join, dynamic, shown, kernels):
    compiled, feeds, right = model(join, dynamic, shown)
    for ours, theirs in zip(compiled.run(feeds), right, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4)
    ops = {op for row in compiled.profile(feeds, 1).rows for op in row.ops}
    assert {op for op in ops if "bag" in op or "concat" in op} == kernels
    with pytest.raises(ValueError, match="embedding_bag: an id lies outside the table"):
        compiled.run(feeds | {"ids": feeds["ids"] + 1})
    if dynamic:
        with pytest.raises(ValueError, match="cannot be stacked"):
            compiled.run(feeds | {"x": feeds["x"][1:]})
