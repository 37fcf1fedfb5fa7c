"""The largest or smallest element along any axes."""

from collections.abc import Sequence
from typing import Any

from tvm import te

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..compat import Expr, Tensor
from ..scalar import Int, dims, product, te_shape
from ..targets.cpu import Cpu
from ..vectors import bits_of, convert
from .reductions import Max
from .runs import reduce_row


def reduced_shape(shape: Sequence[Int], axes: Sequence[int], keepdims: bool) -> list[Int]:
    """The shape that is left."""
    return [1 if at in axes else n for at, n in enumerate(shape) if keepdims or at not in axes]


def extremum(data: Tensor, *, axes: Sequence[int], keepdims: bool, smallest: bool) -> Tensor:
    """NaN wins, and nothing gives the end of the range: an infinity, for floats."""
    shape, reduction = dims(data), Max(str(data.dtype), flip=smallest)
    reducer = te.comm_reducer(
        lambda a, b: reduction.combine([a, b]), lambda _: reduction.identity()
    )

    def element(*index: Expr) -> Expr:
        over = {at: te.reduce_axis((0, *te_shape([shape[at]])), f"over{at}") for at in axes}
        kept = iter(each for at, each in enumerate(index) if not (keepdims and at in axes))
        source = [over[at].var if at in over else next(kept) for at in range(len(shape))]
        return reducer(convert(data(*source), reduction.dtype), axis=list(over.values()))

    best = te.compute(te_shape(reduced_shape(shape, axes, keepdims)), element, name="extremum")
    if reduction.dtype == reduction.source:
        return best
    return te.compute(best.shape, lambda *at: convert(best(*at), reduction.source), name="narrow")


def _is_of_rows(data: View, *, axes: Sequence[int], **_: Any) -> bool:
    return min(axes) == len(data.shape) - len(axes)


@loop_nest(_is_of_rows)
def schedule_rows(
    nest: Nest,
    cpu: Cpu,
    data: View,
    output: Output,
    *,
    axes: Sequence[int],
    smallest: bool,
    **_: Any,
) -> None:
    """The last axes are one run of memory."""
    nest.method("rows")
    length, kind = product(data.shape[min(axes) :]), "min" if smallest else "max"
    for begin, end in cpu.share(nest, product(output.shape), length * (bits_of(data.dtype) // 8)):
        for row in nest.range(begin, end):

            def term(at: Int, lanes: int) -> Expr:
                return data.load(row * length + at, lanes)

            lanes = cpu.lanes(data.dtype)
            output.store(row, reduce_row(nest, kind, term, length, lanes, data.dtype))
