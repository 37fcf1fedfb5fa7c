"""The attributes that convolutions and pools share."""

from tvm import relay

from topi_ext.builder.checks import requirements_of
from topi_ext.window import Slide, Window

from .. import tensors
from ..node import Node


def is_channels_last(node: Node, attribute: str) -> bool:
    """Whether a layout attribute puts the channels last."""
    layouts = ["NCHW", "NCDHW", "AnyLayout", "NHWC", "NDHWC"]
    return node.choice(attribute, layouts).endswith("C")


def padding_of(node: Node, rank: int) -> tuple[int, ...] | str:
    """The padding of a `Window`. Paddle lists one size per axis, or both ends axis by axis."""
    algorithm = node.choice("padding_algorithm", ["EXPLICIT", "SAME", "VALID"])
    if algorithm != "EXPLICIT":
        return "SAME_UPPER" if algorithm == "SAME" else algorithm
    sizes = node.integers("paddings")
    if len(sizes) not in (rank, 2 * rank):
        raise ValueError(f"paddings {sizes} must have {rank} or {2 * rank} entries")
    return tuple(sizes * 2 if len(sizes) == rank else sizes[::2] + sizes[1::2])


def slides_of(x: relay.Expr, window: Window) -> list[Slide]:
    """How `window` moves along each of its axes of `x`."""
    with requirements_of("its window"):
        axes = window.axes(tensors.type_of_tensor(x).shape)
    return [each for each in axes.values() if isinstance(each, Slide)]
