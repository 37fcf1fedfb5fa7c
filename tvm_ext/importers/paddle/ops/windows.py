"""The attributes that convolutions and pools share."""

from relay_ops.graph.nodes import Node

from ... import tensors
from ..converters import PaddleOp


def is_channels_last(node: PaddleOp, attribute: str) -> bool:
    """Whether a layout attribute puts the channels last."""
    layouts = ["NCHW", "NCDHW", "NCW", "NCL", "AnyLayout", "NHWC", "NDHWC", "NWC", "NLC"]
    return node.choice(attribute, layouts).endswith("C")


def channels_first(node: PaddleOp, x: Node, attribute: str = "data_format") -> Node:
    """`x`, which has the layout that an attribute names, with its channels after the batch."""
    return tensors.move_axis(x, -1, 1) if is_channels_last(node, attribute) else x


def in_layout_of(node: PaddleOp, x: Node, attribute: str = "data_format") -> Node:
    """The inverse of `channels_first`."""
    return tensors.move_axis(x, 1, -1) if is_channels_last(node, attribute) else x


def padding_of(node: PaddleOp, rank: int) -> tuple[int, ...] | str:
    """The padding of a `Window`. Paddle lists one size per axis, or both ends axis by axis."""
    algorithm = node.choice("padding_algorithm", ["EXPLICIT", "SAME", "VALID"])
    if algorithm != "EXPLICIT":
        return "SAME_UPPER" if algorithm == "SAME" else algorithm
    sizes = node.integers("paddings")
    if len(sizes) not in (rank, 2 * rank):
        raise ValueError(f"paddings {sizes} must have {rank} or {2 * rank} entries")
    return tuple(sizes * 2 if len(sizes) == rank else sizes[::2] + sizes[1::2])
