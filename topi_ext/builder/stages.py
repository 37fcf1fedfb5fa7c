"""Reading a graph of TE tensors: its stages, and their values as plain expressions."""

import collections
from collections.abc import Callable, Collection, Iterable, Sequence

from tvm import te

from ..compat import Expr, Tensor, dtype_of, replace_reads, same_expression, substitute, tir
from ..scalar import Int, as_expr

#: The tag of a stage whose value is held as it is. TVM's simplifier then cannot regroup its
#: arithmetic with that of its readers. No reader may guard it with a condition.
STEP = "step"

#: Gives the element of a stored tensor at some indices.
Read = Callable[[Tensor, list[Expr]], Expr]


def upstream(outputs: Iterable[Tensor], stop: Collection[Tensor] = ()) -> list[Tensor]:
    """`outputs` and all they depend on, producers first, without looking past `stop`."""
    found: dict[Tensor, None] = {}

    def visit(tensor: Tensor) -> None:
        if tensor not in found:
            for source in [] if tensor in stop else tensor.op.input_tensors:
                visit(source)
            found[tensor] = None

    for output in outputs:
        visit(output)
    return list(found)


def is_placeholder(tensor: Tensor) -> bool:
    """Whether `tensor` is an input of its graph."""
    return isinstance(tensor.op, te.PlaceholderOp)


def is_reduction(tensor: Tensor) -> bool:
    """Whether `tensor` is computed by a reduction."""
    return isinstance(tensor.op, te.ComputeOp) and len(tensor.op.reduce_axis) > 0


def bind_axes(axes: Sequence[Expr], indices: Sequence[Int]) -> dict[Expr, Expr]:
    """The substitution that puts TE `axes` at `indices`."""
    return {
        axis.var: as_expr(index, dtype_of(axis.var))
        for axis, index in zip(axes, indices, strict=True)
    }


def expand(
    expr: Expr,
    stored: Collection[Tensor],
    read: Read,
    name: Callable[[Tensor, Expr], Expr] = lambda _, value: value,
) -> Expr:
    """`expr` with `stored` tensors read through `read`, and all others computed in place.

    Each element of a stage is expanded once, and passes through `name`.
    """
    done: dict[Tensor, list[tuple[list[Expr], Expr]]] = {}

    def replace(tensor: Tensor, indices: list[Expr]) -> Expr:
        earlier = done.setdefault(tensor, [])
        for at, value in earlier:
            if all(map(same_expression, at, indices)):
                return value
        if tensor in stored:
            value = read(tensor, indices)
        else:
            value = name(tensor, replace_reads(definition(tensor, indices), replace))
        earlier.append((indices, value))
        return value

    return replace_reads(expr, replace)


def read_by(expr: Expr) -> list[Tensor]:
    """The tensor of each read in `expr`."""
    found: list[Tensor] = []

    def note(tensor: Tensor, _: list[Expr]) -> Expr:
        found.append(tensor)
        return tir.Var("read", str(tensor.dtype))

    replace_reads(expr, note)
    return found


def shared(tensors: Iterable[Tensor]) -> set[Tensor]:
    """The tensors that the definitions of `tensors` read more than once, and each `STEP`."""
    bodies = (definition(tensor, axis_variables(tensor.ndim)) for tensor in tensors)
    reads = collections.Counter(source for body in bodies for source in read_by(body))
    return {tensor for tensor, times in reads.items() if times > 1 or tensor.op.tag == STEP}


def definition(tensor: Tensor, indices: Sequence[Int]) -> Expr:
    """The expression for one element of a tensor that is no reduction."""
    if not isinstance(tensor.op, te.ComputeOp):
        raise TypeError(f"stage {tensor.op.name} is no te.compute, so its op needs a schedule")
    return substitute(tensor.op.body[tensor.value_index], bind_axes(tensor.op.axis, indices))


def axis_variables(rank: int) -> list[Expr]:
    """A fresh index variable per axis."""
    return [tir.Var(f"axis{axis}", "int64") for axis in range(rank)]
