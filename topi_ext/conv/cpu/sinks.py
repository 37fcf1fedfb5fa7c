"""Where a layer puts its results: in the output, or in scratch memory for the next layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...activation.compute import Activation, activate, is_cheap
from ...builder.nest import Nest
from ...builder.polynomials import interleaved
from ...builder.views import Output, View
from ...compat import Expr
from ...scalar import Int
from ...targets.cpu import Cpu
from ...vectors import convert, lanes_of
from ..compute import given
from ..layers import Layer
from .patches import Patch
from .requantize import Intake


@dataclass(frozen=True)
class Sink:
    """Takes the sums of a layer: a few at a time through `ready`, and then each by `store`."""

    #: The number of the pixel at a place in the image.
    pixel: Callable[[Sequence[Int]], Int]
    ready: Callable[[Sequence[Expr]], Sequence[Expr]]
    #: Takes a pixel, the number of a vector within its panel, its first channel, and its value.
    store: Callable[[Int, Int, Int, Expr], None]
    #: Whether both are short.
    short: bool = True
    #: Prefetches what `store` will touch at a pixel and channel.
    prepare: Callable[[Int, Int], None] = lambda *_: None
    #: Whether `store` also takes the last lanes of a vector alone.
    trims: bool = False
    #: Whether a panel takes the place of the one before.
    holds_one_panel: bool = False


def activating(nest: Nest, activation: Activation) -> Callable[[Sequence[Expr]], list[Expr]]:
    """Applies `activation` to a few vectors at once."""

    def function(value: Expr) -> Expr:
        return activate(nest.keep, value, activation)

    if is_cheap(activation):
        return lambda values: list(map(function, values))
    return lambda values: interleaved(nest.keep, function, values)


def into_output(
    nest: Nest,
    cpu: Cpu,
    output: Output,
    image: Patch,
    residual: View | None,
    layer: Layer,
) -> Sink:
    """The sink of a last layer. `image` numbers the pixels."""
    channels, activation = output.shape[-1], layer.activation
    early, late = (activation, ()) if residual is None or layer.blend else ((), activation)
    far = cpu.streams(output.view, cpu.cache_bytes // 16)

    def store(pixel: Int, _: Int, channel: Int, value: Expr) -> None:
        at = pixel * channels + channel
        term = None if residual is None else residual.load(at, lanes_of(value))
        value = value if term is None or layer.blend else value + term
        value = given(nest.keep, layer, activate(nest.keep, value, late), term)
        output.store(at, convert(value, output.dtype))

    def prepare(pixel: Int, channel: Int) -> None:
        for view in filter(None, (output.view, residual) * far):
            cpu.prefetch(nest, view, pixel * channels + channel)

    # A blend has so many constants that LLVM would spill the sums while it forms them.
    short = is_cheap(activation) and output.epilogue is None and not layer.blend
    return Sink(image.pixel, activating(nest, early), store, short, prepare, trims=True)


def into_patch(
    nest: Nest, patch: Patch, layer: Layer | None, intake: Intake, apart: Int | None = None
) -> Sink:
    """For the next layer, which has `intake`. Without a `layer`, values are stored as they come.

    Pixels have all their channels, or the vectors of a panel lie so many elements `apart`.
    """
    (run,), activation = patch.runs, layer.activation if layer else ()

    def store(pixel: Int, vector: Int, channel: Int, value: Expr) -> None:
        at = pixel * run.pitch + (channel if apart is None else vector * apart)
        nest.store(run.array, at, intake.held(given(nest.keep, layer, value)) if layer else value)

    ready, short = activating(nest, activation), is_cheap(activation)
    return Sink(patch.pixel, ready, store, short, holds_one_panel=apart is not None)
