"""Fixing, reading and making up a model's inputs."""

import numpy as np
import pytest
from tvm import relay

import relay_ops
from tests.executors import as_module
from tvm_ext import samples
from tvm_ext.build.native import modules
from tvm_ext.cli.model import read_inputs
from tvm_ext.serving import Spec

DECLARED = [Spec("a", "float32", ("batch", 3, None)), Spec("b", "int32", ("batch",))]


def test_only_a_first_axis_has_a_default():
    assert samples.fix_batch(DECLARED[1:])[0].shape == (1,)
    with pytest.raises(ValueError, match=r"input a has the dynamic shape \[batch, 3, \?\]"):
        samples.fix_batch(DECLARED)


def test_made_up_offsets_are_valid():
    declared = [Spec(name, "int64", [None]) for name in ("x", "x.lod0", "x.lod1")]
    made = samples.make_up(samples.fix_batch(declared), {}, seed=0)
    for name, total in (("x.lod0", len(made["x.lod1"]) - 1), ("x.lod1", len(made["x"]))):
        assert (made[name][0], made[name][-1]) == (0, total)
        assert all(np.diff(made[name]) > 0)


def test_ops_declare_the_values_of_the_inputs_that_feed_theirs():
    ids, starts = (relay.var(n, shape=(s,), dtype="int32") for n, s in [("i", 200), ("s", 9)])
    offsets = relay.concatenate([relay.cast(starts, "int64"), relay.const([200], "int64")], 0)
    tables = [relay.const(np.ones((rows, 2), "float32")) for rows in (7, 90)]
    mod = as_module([relay_ops.embedding_bag(each, ids, offsets) for each in tables])
    made = samples.declared_samples(modules.graph_of(relay.transform.InferType()(mod)), seed=0)
    assert set(made["i"]) == set(range(7)) and made["s"].shape == (9,)
    assert made["s"][0] == 0 < made["s"][-1] <= 200 and all(np.diff(made["s"]) >= 0)


def test_read_rounds_floats_and_narrows_integers_that_fit(tmp_path):
    np.savez(tmp_path / "in.npz", a=[[[0.1]]], b=np.uint64([7]))
    found = read_inputs(tmp_path / "in.npz", DECLARED)
    assert [(each.dtype, each.item()) for each in found.values()] == [
        ("float32", np.float32(0.1)),
        ("int32", 7),
    ]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"c": [1]}, r"names \['c'\]"),
        ({"b": [0.5]}, "in.npz: input b takes int32, which cannot hold its float64 value 0.5"),
        ({"b": [2**40]}, "cannot hold its int64 value 1099511627776"),
    ],
)
def test_read_refuses(tmp_path, arrays, message):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        read_inputs(tmp_path / "in.npz", DECLARED)
