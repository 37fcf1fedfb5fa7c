"""What a batched product computes. Each operand may be read with its axes in another order."""

from collections.abc import Sequence

from tvm import te

from ..compat import Expr, Tensor
from ..reduce.reductions import working_type
from ..scalar import Int, dims, known, minimum, te_shape, wide
from ..vectors import convert


def ordered(values: Sequence[Int], axes: Sequence[int]) -> list[Int]:
    """The extents or strides of an operand whose axes are in the order `axes`, if given."""
    return [values[axis] for axis in axes or range(len(values))]


def broadcast(index: Sequence[Int], extents: Sequence[Int]) -> list[Int]:
    """The place in an operand's batch that a place in the result's reads."""
    pairs = zip(index[len(index) - len(extents) :], extents, strict=True)
    return [(at if size > 1 else 0) if known(size) else minimum(at, size - 1) for at, size in pairs]


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    a_axes: Sequence[int],
    b_axes: Sequence[int],
    shapes: Sequence[Sequence[Int]],
) -> Tensor:
    """The product of the last two axes, with the others broadcast."""
    dtype = str(a.dtype)
    depth = te.reduce_axis((0, *te_shape(ordered(dims(a), a_axes)[-1:])), "depth")

    def read(operand: Tensor, axes: Sequence[int], batch: Sequence[Int], *last: Int) -> Expr:
        index = [*broadcast(batch, ordered(dims(operand), axes)[:-2]), *last]
        index = [index[axes.index(axis)] for axis in range(len(axes))] or index
        return convert(operand(*index), working_type(dtype))

    def total(*index: Expr) -> Expr:
        *batch, row, column = map(wide, index)
        term = read(a, a_axes, batch, row, depth.var) * read(b, b_axes, batch, depth.var, column)
        return te.sum(term, axis=depth)

    sums = te.compute(te_shape(shapes[0]), total, name="sums")
    if working_type(dtype) == dtype:
        return sums
    return te.compute(sums.shape, lambda *index: convert(sums(*index), dtype), name="matmul")
