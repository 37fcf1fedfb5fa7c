"""nn.EmbeddingBag. PyTorch has flattened a 2-D input by the time that the op sees it."""

from collections.abc import Callable
from typing import Any

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node

from .. import tensors
from ..tensors import tensor_of

_MODES = ("sum", "mean", "max")


def _embedding_bag(
    weight: Node,
    ids: Node,
    offsets: Node,
    _scale_grad_by_freq: bool,
    mode: int,
    _sparse: bool,
    per_sample_weights: Node | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> tuple[Node | None, ...]:
    if not include_last_offset:
        offsets = tensors.concatenate([stock.cast(offsets, "int64"), tensor_of(ids.shape[:1])], 0)
    bags = relay_ops.embedding_bag(
        weight,
        ids,
        offsets,
        _MODES[mode],
        per_sample_weights=per_sample_weights,
        padding_idx=padding_idx,
    )
    return bags, None, None, None  # the other results serve the backward pass only


OPS: dict[str, Callable[..., Any]] = {"embedding_bag": _embedding_bag}
