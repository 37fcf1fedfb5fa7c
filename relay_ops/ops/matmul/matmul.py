"""Matrix products."""

import itertools

from topi_ext.matmul import compute, cpu
from topi_ext.matmul.cuda import schedules as cuda
from topi_ext.scalar import Int, any_of, equal, known, product, select

from ... import host, infer_shape
from ...arguments import flag
from ...host import Expr
from ...infer_shape import MAX_RANK, NUMBERS, Type, require
from ...nested import known_type, rows_of
from ...op import define_op


@define_op("ext.matmul", keeps_rows=lambda a, a_axes, **_: not a_axes)
def matmul_op(
    a: Type, b: Type, *, a_axes: tuple[int, ...] = (), b_axes: tuple[int, ...] = ()
) -> Type:
    """The product of the last two axes, with the others broadcast.

    Parameters
    ----------
    a, b : (Tensor) Numbers of one dtype, read with their axes in the order `a_axes` and `b_axes`.
    """
    infer_shape.expect_dtype(a, NUMBERS)
    infer_shape.expect_same_dtype(b, a)
    for each, axes in ((a, a_axes), (b, b_axes)):
        infer_shape.expect_rank(each, 2, MAX_RANK)
        require(
            not axes or sorted(axes) == list(range(each.rank)),
            "axes {} do not fit {}",
            axes,
            each.name,
        )
    left, right = compute.ordered(a.shape, a_axes), compute.ordered(b.shape, b_axes)
    require(equal(left[-1], right[-2]), "shapes {} and {} differ in their depth", left, right)
    batch: list[Int] = []
    for x, y in itertools.zip_longest(left[-3::-1], right[-3::-1], fillvalue=1):
        fits = x is y or any_of(equal(x, y), equal(x, 1), equal(y, 1))
        require(fits, "shapes {} and {} do not broadcast", left, right)
        x, y = (y, x) if known(y) else (x, y)
        batch.insert(0, x if x is y else select(equal(x, 1), y, x))
    return a.with_shape([*batch, left[-2], right[-1]])


matmul_op.implement(compute.matmul, cpu=cpu.schedule, cuda=cuda.schedule)
matmul_op.mixed_precision(lambda *_, **__: "always")
matmul_op.flops(
    lambda result, a, _, a_axes, **__: (
        2 * product(result.shape) * compute.ordered(a.shape, a_axes)[-1]
    )
)


def swapped(rank: int) -> tuple[int, ...]:
    """The order of axes in which the last two have changed places."""
    return (*range(rank - 2), rank - 1, rank - 2)


def matmul(a: Expr, b: Expr, *, transpose_a: bool = False, transpose_b: bool = False) -> Expr:
    """``a @ b``, as in NumPy. The pipeline packs a constant `b`, and reads transpositions in place.

    Parameters
    ----------
    a, b : (Tensor) Numbers of one dtype. Axes before the last two broadcast, and a vector is one
        row of `a` or one column of `b`. A ragged `a` keeps its offsets.
    transpose_a, transpose_b : Swap the last two axes of that operand.
    """
    stock, ranks = host.current().stock, [known_type("matmul", each).rank for each in (a, b)]
    flags = flag("matmul", "transpose_a", transpose_a), flag("matmul", "transpose_b", transpose_b)
    a_axes, b_axes = (
        swapped(n) if on and n > 1 else () for n, on in zip(ranks, flags, strict=True)
    )
    a = stock("expand_dims", rows_of(a), 0) if ranks[0] == 1 else a
    b = stock("expand_dims", b, 1) if ranks[1] == 1 else b
    result = matmul_op(a, b, a_axes=a_axes, b_axes=b_axes)
    added = [axis for axis, rank in zip((-2, -1), ranks, strict=True) if rank == 1]
    return stock("squeeze", rows_of(result), added) if added else result
