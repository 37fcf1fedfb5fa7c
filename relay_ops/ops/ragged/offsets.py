"""From lengths to offsets, which `Ragged` is built on."""

from typing import Any

from topi_ext.ragged import offsets as computes
from topi_ext.ragged.cpu import rows as cpu
from topi_ext.ragged.cuda import rows as cuda

from ... import infer_shape
from ...infer_shape import Type
from ...op import define_op


@define_op("ext.lengths_to_offsets", fusion="none")
def lengths_to_offsets(lengths: Type) -> Type:
    """The int64 offsets of sequences of the given lengths.

    Parameters
    ----------
    lengths : (Tensor) The rows in each sequence, shape [sequences].
    """
    infer_shape.expect_indices(lengths)
    return Type([lengths.shape[0] + 1], "int64")


lengths_to_offsets.implement(
    computes.lengths_to_offsets,
    cpu=cpu.schedule_lengths_to_offsets,
    cuda=cuda.schedule_lengths_to_offsets,
    checks=computes.check_lengths,
)


@lengths_to_offsets.sample_inputs
def _short(random: Any, lengths: Type) -> dict[str, Any]:
    return {"lengths": random.integers(0, 8, lengths.shape)}
