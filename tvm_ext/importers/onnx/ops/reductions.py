"""Converters of reductions, running totals and TopK. The pipeline finds the global pools."""

from collections.abc import Callable

from relay_ops.graph import stock
from relay_ops.graph.nodes import Node

from ... import tensors
from ...recipes import ordering, reductions
from ...tensors import cast, dtype, scalar, static, tensor_of
from ..converters import OnnxNode, standard
from .shapes import constant_axes


def _same(data: Node) -> Node:
    return data


def _square(data: Node) -> Node:
    return data * data


#: What each op does to the elements, how it reduces them, and what it does to the result.
_STEPS: dict[str, tuple[Callable[..., Node], ...]] = {
    "ReduceL1": (stock.abs, reductions.total, _same),
    "ReduceL2": (_square, reductions.total, stock.sqrt),
    "ReduceLogSum": (_same, reductions.total, stock.log),
    "ReduceLogSumExp": (_same, reductions.log_sum_exp, _same),
    "ReduceMax": (_same, reductions.largest, _same),
    "ReduceMean": (_same, reductions.mean, _same),
    "ReduceMin": (_same, reductions.smallest, _same),
    "ReduceProd": (_same, reductions.product, _same),
    "ReduceSum": (_same, reductions.total, _same),
    "ReduceSumSquare": (_square, reductions.total, _same),
}


@standard(" ".join(_STEPS), "axes keepdims noop_with_empty_axes")
def _reduce(node: OnnxNode) -> Node:
    (before, reduce, after), x = _STEPS[node.op_type], node.inputs[0]
    everything = [] if node.attributes.get("noop_with_empty_axes") else range(tensors.rank(x))
    axes = sorted({tensors.axis(x, axis) for axis in constant_axes(node, 1) or everything})
    if node.op_type in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp") and "int" in dtype(x):
        x = cast(x, "float64")
    elif node.op_type not in ("ReduceMax", "ReduceMin"):
        x = tensors.widened(x)
    result = reduce(before(x), axes, bool(node.attributes.get("keepdims", 1)))
    return cast(after(result), node.type().dtype)


@standard("ArgMax ArgMin", "axis keepdims select_last_index")
def _arg_reduce(node: OnnxNode) -> Node:
    x, get = node.inputs[0], node.attributes.get
    axis, keep = tensors.axis(x, get("axis", 0)), bool(get("keepdims", 1))
    last = bool(get("select_last_index"))
    return reductions.position_of_largest(x, axis, keep, node.op_type == "ArgMin", last)


@standard("CumProd CumSum", "exclusive reverse")
def _accumulate(node: OnnxNode) -> Node:
    """An axis that is known only at run time picks among the results for each."""
    x, given = node.inputs[0], node.integers(1) or []
    op = "sum" if node.op_type == "CumSum" else "product"
    if len(given) != 1:
        raise ValueError("axis must be one integer")
    flags = [bool(node.attributes.get(name)) for name in ("exclusive", "reverse")]
    if static(*given):
        return ordering.accumulate(x, op, given[0], *flags)
    axis, rank = stock.reshape(tensor_of(given), []), tensors.rank(x)
    inside = stock.logical_and(axis >= scalar(-rank, axis), axis < scalar(rank, axis))
    x = tensors.guarded(x, inside, f"{node.op_type}: its axis is out of range")
    result = ordering.accumulate(x, op, 0, *flags)
    for at in range(1, rank):
        chosen = stock.equal(stock.floor_mod(axis, scalar(rank, axis)), scalar(at, axis))
        result = stock.where(chosen, ordering.accumulate(x, op, at, *flags), result)
    return result


@standard("TopK", "axis k largest sorted")
def _top_k(node: OnnxNode) -> list[Node]:
    get, count = node.attributes.get, node.integers(1, "k") or []
    return ordering.top_k(node.inputs[0], count, get("axis", -1), bool(get("largest", 1)))
