"""nn.EmbeddingBag. PyTorch has flattened a 2-D input by the time that the op sees it."""

from collections.abc import Callable
from typing import Any

from tvm import relay

import relay_ops

from ..integers import vector
from .values import extent

_MODES = ("sum", "mean", "max")


def _embedding_bag(
    weight: relay.Expr,
    ids: relay.Expr,
    offsets: relay.Expr,
    _scale_grad_by_freq: bool,
    mode: int,
    _sparse: bool,
    per_sample_weights: relay.Expr | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> tuple[relay.Expr | None, ...]:
    if not include_last_offset:
        offsets = vector([relay.cast(offsets, "int64"), extent(ids, 0)])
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
