"""Rotary embeddings: pairs of a head's columns are turned, by angles that follow from the row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import te

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..compat import Expr, Tensor, tir
from ..matmul.compute import broadcast
from ..reduce.reductions import working_type
from ..scalar import (
    Int,
    as_expr,
    dims,
    known,
    minimum,
    product,
    quotient,
    ravel,
    remainder,
    select,
    te_shape,
    unravel,
    wide,
)
from ..targets.cpu import Cpu
from ..vectors import constant, convert, shuffle
from .geometry import Layout


@dataclass(frozen=True)
class Turn:
    """The attributes of a rotary embedding.

    Attributes
    ----------
    heads, size : How many heads there are, and the width of each.
    width : How many columns of a head are turned; the others stay.
    interleaved : Whether a pair is two neighbours, and not a column of each half.
    start : For heads that lie side by side, the first of their columns.
    """

    heads: int = 1
    size: int = 2
    width: int = 2
    interleaved: bool = False
    start: int = 0


def rotary(
    data: Tensor, cos: Tensor, sin: Tensor, *, turn: Turn, shapes: Sequence[Sequence[Int]]
) -> Tensor:
    """The tables have a column for each pair, or one for each column that is turned."""
    place, half, dtype = (
        Layout(dims(data), turn.size, turn.start),
        turn.width // 2,
        working_type(str(data.dtype)),
    )

    def element(*index: Expr) -> Expr:
        *outer, row, column = map(wide, index)
        item, head = [*outer, 0][0], outer[1] if data.ndim == 4 else quotient(column, turn.size)
        column = remainder(column, turn.size)
        own = minimum(column, turn.width - 1)
        is_first = remainder(own, 2) < 1 if turn.interleaved else own < half
        gap, pair = (1, quotient(own, 2)) if turn.interleaved else (half, remainder(own, half))
        at = [*broadcast([item, row], dims(cos)[:-1]), select(dims(cos)[-1] > half, own, pair)]
        x, other = (
            data(*place.index(item, head, row, c))
            for c in (column, select(is_first, own + gap, own - gap))
        )
        sign = tir.Select(is_first, constant(-1, dtype), constant(1, dtype))
        a, b, c, s = (convert(each, dtype) for each in (x, other, cos(*at), sin(*at)))
        return tir.Select(
            as_expr(column < turn.width, "bool"), convert(a * c + b * sign * s, str(data.dtype)), x
        )

    return te.compute(te_shape(shapes[0]), element, name="rotary")


@loop_nest(lambda data, cos, *_, **__: data.dtype == "float32" and known(cos.shape[-1]))
def schedule(
    nest: Nest, cpu: Cpu, data: View, cos: View, sin: View, output: Output, *, turn: Turn, **_: Any
) -> None:
    """Threads share the rows."""
    nest.method("rows")
    source, target = Layout(data.shape, turn.size, turn.start), Layout(output.shape, turn.size)
    output, half, lanes = (
        output.within(len(output.shape) - 1),
        turn.width // 2,
        cpu.lanes("float32"),
    )
    shape, by_pairs = (
        [data.shape[0] if len(data.shape) > 2 else 1, source.rows],
        cos.shape[-1] == half,
    )
    for begin, end in cpu.share(nest, product(shape), 8 * turn.heads * turn.size):
        for number in nest.range(begin, end):
            item, row = map(nest.keep, unravel(number, shape))
            angles = nest.keep(ravel([*broadcast([item, row], cos.shape[:-1]), 0], cos.shape))
            for head in nest.range(turn.heads):
                first, into = (nest.keep(x.origin(item, head, row)) for x in (source, target))
                for at, count in nest.sweep(half, lanes // 2 if turn.interleaved else lanes):
                    if turn.interleaved:
                        x, both = nest.keep(data.load(first + 2 * at, 2 * count)), range(2 * count)
                        c, s = (
                            _twice(v.load(angles + at, count), count)
                            if by_pairs
                            else v.load(angles + 2 * at, 2 * count)
                            for v in (cos, sin)
                        )
                        signed = [x, x * constant(-1, "float32", 2 * count)]
                        other = shuffle(
                            signed, [i - 1 if i % 2 else 2 * count + i + 1 for i in both]
                        )
                        output.store(into + 2 * at, x * c + other * s)
                        continue
                    a, b = (nest.keep(data.load(first + at + gap, count)) for gap in (0, half))
                    low, high = angles + at, angles + at + (0 if by_pairs else half)
                    output.store(into + at, a * cos.load(low, count) - b * sin.load(low, count))
                    output.store(
                        into + at + half, b * cos.load(high, count) + a * sin.load(high, count)
                    )
                for at, count in nest.sweep(turn.size - turn.width, lanes):
                    output.store(into + turn.width + at, data.load(first + turn.width + at, count))


def _twice(value: Expr, lanes: int) -> Expr:
    return shuffle([value], [at // 2 for at in range(2 * lanes)])
