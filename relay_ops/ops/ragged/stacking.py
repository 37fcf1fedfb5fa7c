"""The op that the pipeline makes of a concatenation of embedding bags."""

from collections.abc import Iterator
from typing import Any

from topi_ext.ragged import stacks
from topi_ext.ragged.cpu.bags import schedule_stack
from topi_ext.scalar import equal

from ... import infer_shape
from ...infer_shape import Type, require
from ...op import Op, define_op
from .kernels import SAMPLE_ROWS, SAMPLE_SEQUENCES, valid_inputs
from .reducing import embedding_bag_op, weighted_embedding_bag_op

#: By their number of inputs.
BAG_OPS: dict[int, Op] = {
    len(op.inputs): op for op in (embedding_bag_op, weighted_embedding_bag_op)
}


@define_op("ext.stacked_bags", known_as="embedding_bag")
def stacked_bags_op(*operands: Type, parts: tuple[Any, ...]) -> Type:
    """Embedding bags and plain matrices side by side. Each bag is written straight to its columns.

    Parameters
    ----------
    operands : (Tensor) For each of `parts`, a matrix or the inputs of its bag.
    """
    needed = sum(count for count, _ in parts)
    require(needed == len(operands), "its parts take {} inputs, not {}", needed, len(operands))
    first, *others = results = [
        BAG_OPS[len(own)].rule(*own, **attributes) if attributes else own[0]
        for own, attributes in stacks.dealt(operands, parts)
    ]
    for each in results:
        infer_shape.expect_rank(each, 2)
        infer_shape.expect_same_dtype(each, first)
    for each in others:
        rows = each.shape[0], first.shape[0]
        require(equal(*rows), "features of {} rows cannot be stacked with those of {}", *rows)
    return first.with_extent(1, sum(each.shape[1] for each in results))


stacked_bags_op.implement(stacks.compute, cpu=schedule_stack, checks=stacks.checks)


def _slots(parts: stacks.Parts) -> Iterator[tuple[dict[str, int], dict[str, Any]]]:
    """For each part: where its inputs are, by their names in a bag, and its attributes."""
    for own, attributes in stacks.dealt(range(sum(count for count, _ in parts)), parts):
        names = BAG_OPS[len(own)].inputs if attributes else ["matrix"]
        yield dict(zip(names, own, strict=True)), attributes


@stacked_bags_op.sample_extents
def _extents(parts: stacks.Parts) -> dict[str, list[int]]:
    usual = {"matrix": SAMPLE_SEQUENCES, "offsets": SAMPLE_SEQUENCES + 1}
    return {
        f"operands[{at}]": [usual.get(name, SAMPLE_ROWS)]
        for places, _ in _slots(parts)
        for name, at in places.items()
    }


@stacked_bags_op.sample_inputs
def _inputs(random: Any, *types: Type, parts: stacks.Parts) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for places, attributes in _slots(parts):
        if attributes:
            own = [types[at] for at in places.values()]
            valid = valid_inputs(BAG_OPS[len(own)], random, *own, **attributes)
            arrays |= {f"operands[{places[name]}]": array for name, array in valid.items()}
    return arrays
