"""Each path through the CPU kernel of the bags stays in bounds, and is right."""

import numpy as np
import pytest
from tvm.target.codegen import llvm_get_system_cpu

from relay_ops.op import registered_ops
from tvm_ext.testing import Sample, opcheck, references
from tvm_ext.testing.samples import seeded

HOST = f"llvm -mcpu={llvm_get_system_cpu()}"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_rows_that_are_prefetched(dtype):
    table, offsets = seeded(9, 300, dtype=dtype), np.array([0, 4, 4, 9])
    samples = {
        "sequence_pool": Sample(references.sequence_pool, table, offsets, mode="max"),
        "embedding_bag": Sample(
            references.embedding_bag, table, 8 - np.r_[:9], offsets, mode="sum"
        ),
    }
    for name, sample in samples.items():
        op = registered_ops()[f"ext.{name}"]
        assert opcheck(op, sample, HOST, checks=["bounds", "values"])["values"]


@pytest.mark.parametrize("width", [3, 16, 40])
def test_sequences_inside_a_task_and_across_several(width):
    lengths = np.random.default_rng(0).integers(0, 6, 5000)
    lengths[[0, 2500]] = 9000, 3000
    offsets = np.r_[0, np.cumsum(lengths)]
    sample = Sample(references.sequence_pool, seeded(offsets[-1], width), offsets, mode="max")
    op, checks = registered_ops()["ext.sequence_pool"], ["sentinel", "values"]
    assert opcheck(op, sample, HOST, checks=checks) == dict.fromkeys(checks, 1)


@pytest.mark.parametrize(
    ("width", "longest", "mode", "dtype"),
    [
        (1, 2, "sum", "float32"),
        (2, 9, "mean", "float32"),
        (1, 20, "min", "int8"),
        (4, 3, "max", "float16"),
    ],
)
def test_a_short_sequence_takes_nothing_from_the_rows_behind_it(width, longest, mode, dtype):
    offsets = np.r_[0, np.cumsum(np.random.default_rng(0).integers(0, longest + 1, 200))]
    rows = seeded(offsets[-1], width, dtype=dtype)
    if rows.dtype.kind == "f":
        rows[::17] = np.nan
    sample = Sample(references.sequence_pool, rows, offsets, mode=mode)
    op, checks = registered_ops()["ext.sequence_pool"], ["bounds", "values", "dynamic"]
    assert opcheck(op, sample, HOST, checks=checks) == dict.fromkeys(checks, 1)
