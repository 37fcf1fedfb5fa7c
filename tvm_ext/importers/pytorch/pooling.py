"""Pools. A traced Lp pool is arithmetic around an average pool, and so has no entry of its own."""

import functools
from collections.abc import Callable
from typing import Any

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node

from .values import constants


def _per_axis(rank: int, name: str, value: Any) -> list[int]:
    sizes = constants("a pool", name, value)
    return sizes * rank if len(sizes) == 1 else sizes


def _window(rank: int, kernel: Any, stride: Any, padding: Any) -> dict[str, Any]:
    kernel = _per_axis(rank, "kernel_size", kernel)
    strides = _per_axis(rank, "stride", stride) or kernel
    return {"kernel": kernel, "strides": strides, "padding": _per_axis(rank, "padding", padding)}


def _max_pool(rank: int, x: Node, *arguments: Any, indices: bool) -> Any:
    *window, dilation, ceil_mode = arguments
    result = relay_ops.max_pool(
        x,
        **_window(rank, *window),
        dilation=_per_axis(rank, "dilation", dilation),
        ceil_mode=ceil_mode,
        return_indices=indices,
    )
    return tuple(result) if indices else result


def _avg_pool(
    rank: int,
    x: Node,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: Any = None,
) -> Node:
    (divisor,) = [0] if divisor is None else constants("avg_pool", "divisor_override", divisor)
    result = relay_ops.avg_pool(
        x,
        **_window(rank, kernel, stride, padding),
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=abs(divisor) or None,
    )
    return stock.negative(result) if divisor < 0 else result


def _adaptive_max_pool(rank: int, x: Node, size: Any) -> tuple[Node, ...]:
    sizes = _per_axis(rank, "output_size", size)
    return tuple(relay_ops.adaptive_max_pool(x, sizes, return_indices=True))


def _adaptive_avg_pool(rank: int, x: Node, size: Any) -> Node:
    return relay_ops.adaptive_avg_pool(x, _per_axis(rank, "output_size", size))


def _max_unpool(rank: int, x: Node, indices: Node, size: Any, *_: Any) -> Node:
    sizes = _per_axis(rank, "output_size", size)  # with these, the window plays no part
    return relay_ops.max_unpool(x, indices, [1] * rank, output_shape=sizes)


_BY_RANK: dict[str, Callable[..., Any]] = {
    "max_pool{}d": functools.partial(_max_pool, indices=False),
    "max_pool{}d_with_indices": functools.partial(_max_pool, indices=True),
    "avg_pool{}d": _avg_pool,
    "adaptive_max_pool{}d": _adaptive_max_pool,
    "adaptive_avg_pool{}d": _adaptive_avg_pool,
    "max_unpool{}d": _max_unpool,
}
OPS: dict[str, Callable[..., Any]] = {
    name.format(rank): functools.partial(convert, rank)
    for name, convert in _BY_RANK.items()
    for rank in (1, 2, 3)
}
