"""The computes of gather and scatter."""

from tvm import te

from ..compat import Expr, Tensor, tir
from ..reduce.reductions import Max, working_type
from ..scalar import all_of, as_expr, dims, equal, maximum, product, te_shape, unravel
from ..vectors import constant, convert, element_of
from .picks import Picks

REDUCTIONS = ("none", "add", "mul", "max", "min")


def gather(data: Tensor, indices: Tensor, *, picks: Picks) -> Tensor:
    """The rows of `data` that `indices` pick."""
    shape = dims(data)
    rows = picks.rows(shape, dims(indices))

    def element(*at: Expr) -> Expr:
        return data(*picks.source(shape, indices, at[: len(rows)]), *at[len(rows) :])

    return te.compute(te_shape([*rows, *picks.tail(shape)]), element, name="gather")


def combined(reduction: str, old: Expr, new: Expr) -> Expr:
    """What an element becomes when `new` is scattered to it."""
    if reduction in ("max", "min"):
        return Max(element_of(old), flip=reduction == "min").combine([old, new])
    return old + new if reduction == "add" else old * new


def scatter(
    data: Tensor, indices: Tensor, updates: Tensor, *, picks: Picks, reduction: str
) -> Tensor:
    """`data`, with `updates` in the rows that `indices` pick. Of equal indices the last wins."""
    shape, dtype = dims(data), working_type(str(data.dtype))
    rows = picks.rows(shape, dims(indices))
    lead = len(shape) - len(picks.tail(shape))

    def search(*at: Expr) -> Expr:
        candidate = te.reduce_axis((0, *te_shape([product(rows)])), "candidate")
        row = unravel(candidate.var, rows)
        hit = as_expr(all_of(*map(equal, picks.source(shape, indices, row), at)), "bool")
        if reduction == "none":
            return te.max(as_expr(candidate.var), axis=candidate, where=hit)
        neutral = Max(dtype, flip=reduction == "min").identity()
        if reduction in ("add", "mul"):
            neutral = constant(int(reduction == "mul"), dtype)
        total = te.comm_reducer(lambda a, b: combined(reduction, a, b), lambda _: neutral)
        return total(convert(updates(*row, *at[lead:]), dtype), axis=candidate, where=hit)

    found = te.compute(data.shape, search, name="found")

    def element(*at: Expr) -> Expr:
        if reduction != "none":
            total = combined(reduction, convert(data(*at), dtype), found(*at))
            return convert(total, str(data.dtype))
        update = updates(*unravel(maximum(found(*at), 0), rows), *at[lead:])
        return tir.if_then_else(found(*at) >= 0, update, data(*at))

    return te.compute(data.shape, element, name="scatter")
