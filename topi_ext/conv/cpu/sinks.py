"""Where a layer puts its results: in the output, or in scratch memory for the next layer."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...activation.compute import Activation, activate, is_cheap
from ...builder.nest import Nest
from ...builder.scalar import Int
from ...builder.vectors import lanes_of
from ...builder.views import Output, View
from ...compat import Expr
from ...targets.cpu import Cpu
from .patches import Patch


@dataclass(frozen=True)
class Sink:
    """Takes the vectors of a layer, before its activation."""

    #: The number of the pixel at a place in the image.
    pixel: Callable[[Sequence[Int]], Int]
    #: Takes a pixel, the number of a vector within its panel, its first channel, and its value.
    store: Callable[[Int, Int, Int, Expr], None]
    #: Whether `store` is short.
    cheap: bool
    #: Prefetches what `store` will touch at a pixel and channel.
    prepare: Callable[[Int, Int], None] | None = None


def into_output(
    nest: Nest,
    cpu: Cpu,
    output: Output,
    image: Patch,
    residual: View | None,
    activation: Activation,
) -> Sink:
    """The sink of a last layer. `image` numbers the pixels."""
    channels, output = output.shape[-1], output.within(len(output.shape) - 1)

    def store(pixel: Int, _: Int, channel: Int, value: Expr) -> None:
        at = pixel * channels + channel
        if residual is not None:
            value = value + residual.load(at, lanes_of(value))
        output.store(at, activate(nest.keep, value, activation))

    def prepare(pixel: Int, channel: Int) -> None:
        for view in filter(None, (output.view, residual)):
            cpu.prefetch(nest, view, pixel * channels + channel, int(os.environ.get("PL", 1)))

    far = cpu.streams(output.view, int(os.environ.get("PF", cpu.cache_bytes // 4)))
    return Sink(
        image.pixel,
        store,
        is_cheap(activation) and output.epilogue is None,
        prepare if far else None,
    )


def into_patch(nest: Nest, patch: Patch, activation: Activation) -> Sink:
    """Pixels with all their channels."""
    (run,) = patch.runs

    def store(pixel: Int, _: Int, channel: Int, value: Expr) -> None:
        nest.store(run.array, pixel * run.pitch + channel, activate(nest.keep, value, activation))

    return Sink(patch.pixel, store, is_cheap(activation))


def into_planes(nest: Nest, patch: Patch, area: Int, activation: Activation) -> Sink:
    """A plane of `area` pixels for each vector of a panel."""
    (run,) = patch.runs

    def store(pixel: Int, vector: Int, _: Int, value: Expr) -> None:
        at = (vector * area + pixel) * run.pitch
        nest.store(run.array, at, activate(nest.keep, value, activation))

    return Sink(patch.pixel, store, is_cheap(activation))
