"""What the norms compute. Statistics are taken in at least float32."""

from collections.abc import Callable, Sequence

from tvm import te

from ..compat import Expr, Tensor, tir
from ..reduce.reductions import Max, reducer, working_type
from ..scalar import as_expr, dims, product
from ..vectors import constant, convert

Element = Callable[..., Expr]


def _over(
    data: Tensor, axes: Sequence[int], reduce: Callable[..., Expr], term: Element, name: str
) -> Element:
    """`term` reduced over `axes`, as a function of a whole index."""
    others = [axis for axis in range(data.ndim) if axis not in axes]

    def total(*outer: Expr) -> Expr:
        inner = [te.reduce_axis((0, data.shape[axis]), "along") for axis in axes]
        index = dict(zip([*others, *axes], [*outer, *(each.var for each in inner)], strict=True))
        return reduce(term(*(index[axis] for axis in range(data.ndim))), axis=inner)

    totals = te.compute([data.shape[axis] for axis in others], total, name=name)
    return lambda *index: totals(*(index[axis] for axis in others))


def norm(
    data: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    residual: Tensor | None,
    *,
    axis: int,
    epsilon: float,
    centred: bool,
) -> Tensor:
    """`data` plus `residual` over its root mean square from `axis` on; `centred`, less its mean."""
    dtype, first = working_type(str(data.dtype)), axis % data.ndim
    axes = range(first, data.ndim)
    count = convert(as_expr(product(dims(data)[first:])), dtype)

    def given(*index: Expr) -> Expr:
        return convert(data(*index) if residual is None else data(*index) + residual(*index), dtype)

    def near_zero(*index: Expr) -> Expr:
        """Less the first of its row, so that a large mean takes no digits from the sum."""
        return given(*index) - given(*index[:first], *[0] * len(axes))

    total = _over(data, axes, te.sum, near_zero, "total")
    value = (lambda *index: near_zero(*index) - total(*index) / count) if centred else given
    squares = _over(data, axes, te.sum, lambda *index: value(*index) * value(*index), "squares")

    def element(*index: Expr) -> Expr:
        result = value(*index) / tir.sqrt(squares(*index) / count + constant(epsilon, dtype))
        result = result if scale is None else result * convert(scale(*index[first:]), dtype)
        result = result if shift is None else result + convert(shift(*index[first:]), dtype)
        return convert(result, str(data.dtype))

    return te.compute(data.shape, element, name="norm")


def softmax(data: Tensor, *, axis: int, log: bool) -> Tensor:
    """e^x over the sum of those along `axis`, or the logarithm of that."""
    dtype, axes = working_type(str(data.dtype)), [axis % data.ndim]
    largest = _over(data, axes, reducer(Max(dtype)), lambda *i: convert(data(*i), dtype), "largest")

    def gap(*index: Expr) -> Expr:
        return convert(data(*index), dtype) - largest(*index)

    total = _over(data, axes, te.sum, lambda *index: tir.exp(gap(*index)), "total")

    def element(*i: Expr) -> Expr:
        value = gap(*i) - tir.log(total(*i)) if log else tir.exp(gap(*i)) / total(*i)
        return convert(value, str(data.dtype))

    return te.compute(data.shape, element, name="softmax")
