"""The rows of several embedding bags, and of plain matrices, side by side in one matrix."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from ..builder.checks import DataCheck
from ..builder.views import View
from ..compat import Tensor
from ..copy.compute import concat
from ..scalar import dims
from .bags import Bags, Source

Operand = TypeVar("Operand")
#: An op has them as plain tuples.
Parts = Sequence[Sequence[Any]]


class Part(NamedTuple):
    """A matrix, which takes one operand; or a bag, which takes its op's inputs and attributes."""

    operands: int = 1
    attributes: tuple[tuple[str, Any], ...] = ()


def dealt(operands: Sequence[Operand], parts: Parts) -> list[tuple[list[Operand], dict[str, Any]]]:
    """The operands and the attributes of each part. Only a matrix has no attributes."""
    rest = iter(operands)
    return [([next(rest) for _ in range(count)], dict(pairs)) for count, pairs in parts]


def sources(operands: Sequence[Source], parts: Parts) -> list[Bags | Source]:
    """What each part reads."""
    return [
        Bags.gathered(*own, **attributes) if attributes else own[0]
        for own, attributes in dealt(operands, parts)
    ]


def checks(*operands: View, parts: Parts) -> list[DataCheck]:
    """Those of all bags."""
    bags = [each for each in sources(operands, parts) if isinstance(each, Bags)]
    return [check for each in bags for check in each.checks()]


def compute(*operands: Tensor, parts: Parts) -> Tensor:
    """The concatenation of the parts."""
    found = [x.compute() if isinstance(x, Bags) else x for x in sources(operands, parts)]
    heights, widths = zip(*map(dims, found), strict=True)
    return concat(*found, axis=1, shapes=[(heights[0], sum(widths))])
