"""Where a layer finds its input: in place, or staged with its padding in scratch memory."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ...activation.compute import Activation, activate
from ...builder.nest import Array, Nest
from ...builder.records import woven
from ...builder.views import View
from ...compat import Expr
from ...matmul import rounded, words
from ...matmul.formats import Format
from ...scalar import Int, all_of, product, provably_equal, ravel, select
from ...targets.cpu import Cpu
from ...vectors import lanes_of, shuffle
from .boxes import Box, inside, pixels
from .requantize import Intake


@dataclass(frozen=True)
class Run:
    """`count` channels from `first` on, in pixels of `pitch` elements."""

    array: Array
    pitch: Int
    first: int
    count: int


@dataclass(frozen=True)
class Patch:
    """Pixels in row-major order, whose channels are some runs. `base` is the one at `origin`."""

    runs: Sequence[Run]
    origin: Sequence[Int]
    shape: Sequence[Int]
    base: Int = 0

    def pixel(self, place: Sequence[Int]) -> Int:
        """The number of the pixel at a place in the image."""
        return self.base + self.distance([a - b for a, b in zip(place, self.origin, strict=True)])

    def distance(self, steps: Sequence[Int]) -> Int:
        """How many pixels lie between two that are `steps` apart along each axis."""
        return ravel(steps, self.shape)

    @classmethod
    def over(cls, array: Array, channels: int, box: Box) -> "Patch":
        """Scratch memory that holds `box`."""
        origin, shape = [span.first for span in box], [span.most for span in box]
        return cls([Run(array, channels, 0, channels)], origin, shape)


@dataclass(frozen=True)
class Source:
    """The input of a kernel: runs of channels, and what is done to them on the way in."""

    runs: Sequence[Run]
    extents: Sequence[Int]
    #: Whether the one run lies channel by channel, and how many times each channel is repeated.
    planar: bool = False
    repeat: int = 1
    scale: View | None = None
    shift: View | None = None
    activation: Activation = ()
    intake: Intake = dataclasses.field(default_factory=Intake)

    @property
    def channels(self) -> int:
        """The channels of a pixel, as a layer sees it."""
        return self.repeat * sum(run.count for run in self.runs)

    @property
    def is_plain(self) -> bool:
        """Whether its pixels could be read in place."""
        changed = self.scale is not None or self.shift is not None or self.activation
        return not (self.planar or changed) and self.repeat == 1

    @property
    def is_dense(self) -> bool:
        """Whether nothing lies between its pixels."""
        return len(self.runs) == 1 and provably_equal(self.runs[0].pitch, self.runs[0].count)

    def is_held(self, groups: int) -> bool:
        """Whether the tile can take it as it lies, in whole words."""
        intake, size = self.intake, words.per_word(self.intake.dtype)
        same = (
            intake.scale is None and intake.added == 0 and intake.dtype == self.runs[0].array.dtype
        )
        return same and self.is_plain and all(run.count // groups % size == 0 for run in self.runs)

    def in_place(self, image: Int) -> Patch:
        """One image of a plain source."""
        zeros = [0] * len(self.extents)
        return Patch(self.runs, zeros, self.extents, ravel([image, *zeros], [1, *self.extents]))

    def prepared(self, nest: Nest, image: Int, channel: Int, value: Expr) -> Expr:
        """What becomes of a vector of channels."""
        lanes = lanes_of(value)
        if self.scale is not None:
            row = image * self.channels if len(self.scale.shape) == 2 else 0
            value = value * self.scale.load(row + channel, lanes)
        if self.shift is not None:
            value = value + self.shift.load(channel, lanes)
        return self.intake.held(activate(nest.keep, value, self.activation))


def rows_inside(
    nest: Nest, frame: Box, extents: Sequence[Int], clear: Callable[[Int, Int], None]
) -> Iterator[tuple[list[Int], Int, Int]]:
    """Yields the part of each row of `frame` that is in the image: (place, pixel, pixels).

    `clear(pixel, pixels)` is called for the rest. Pixels are numbered as in `Patch.over`.
    """
    *above, row = frame
    (valid,) = inside(nest, [row], extents[-1:])
    for steps in pixels(nest, above):
        place = [span.first + step for span, step in zip(above, steps, strict=True)]
        start = nest.keep(ravel([*steps, 0], [span.most for span in frame]))
        pairs = zip(place, extents, strict=False)
        real = all_of(*(all_of(at >= 0, at < extent) for at, extent in pairs), valid.count > 0)
        count = nest.keep(select(real, valid.count, 0))
        left = nest.keep(select(real, valid.first - row.first, 0))
        clear(start, left)
        clear(start + left + count, row.count - left - count)
        for _ in nest.when(real):
            yield [*place, valid.first], nest.keep(start + left), valid.count


def scratch(nest: Nest, box: Box, channels: int, dtype: str, name: str) -> Patch:
    """Room for `box`. The last word of a run may reach past its end, and meets zeros."""
    size = product(span.most for span in box) * channels + words.per_word(dtype) - 1
    return Patch.over(nest.scratch(size, dtype, name), channels, box)


def stage(nest: Nest, cpu: Cpu, source: Source, image: Int, frame: Box) -> Patch:
    """Copy `frame` of an image, with zeros where it is padding."""
    channels, whole, intake = source.channels, source.in_place(image), source.intake
    patch = scratch(nest, frame, channels, intake.dtype, "staged")
    simple = source.is_plain and intake.scale is None
    into, lanes = patch.runs[0].array, cpu.lanes(intake.dtype if simple else "float32")

    def clear(pixel: Int, count: Int) -> None:
        for at in nest.range(count):
            for channel, width in nest.sweep(channels, lanes):
                nest.store(into, (pixel + at) * channels + channel, intake.blank(width))

    for place, target, count in rows_inside(nest, frame, source.extents, clear):
        if source.planar:
            _interleave(nest, lanes, source, image, place, count, into, target)
            continue
        first = nest.keep(whole.pixel(place))
        if simple and source.is_dense and channels < lanes:
            for at, width in nest.sweep(count * channels, lanes):  # a row is one run
                value = source.runs[0].array.load(first * channels + at, width)
                nest.store(into, target * channels + at, intake.held(value))
            continue
        for at in nest.range(count):
            for channel, value in _vectors(nest, lanes, source, first + at):
                value = source.prepared(nest, image, channel, value)
                nest.store(into, (target + at) * channels + channel, value)
    return patch


def round_rows(nest: Nest, cpu: Cpu, found: Format, source: Source, image: Int, box: Box) -> Patch:
    """The pixels of a plain `source` in `box`, each as a row that is `rounded` for some weights."""
    (run,), (span,), whole = source.runs, box, source.in_place(image)
    pitch = rounded.pitch(found, run.count)
    array = nest.scratch(span.most * pitch, "int32", "rounded")
    for row in nest.range(span.count):
        start = nest.keep(whole.pixel([span.first + row]) * run.pitch + run.first)
        rounded.round_row(nest, cpu, found, run.count, (run.array, start), (array, row * pitch))
    return Patch([Run(array, pitch, 0, run.count)], [span.first], [span.most])


def _vectors(nest: Nest, lanes: int, source: Source, pixel: Int) -> Iterator[tuple[Int, Expr]]:
    """Yields (channel, vector) to cover a pixel."""
    done, repeat = 0, source.repeat
    for run in source.runs:
        for at, width in nest.sweep(run.count, lanes):
            value = nest.keep(run.array.load(pixel * run.pitch + run.first + at, width))
            for copy in range(repeat):
                picks = [(copy * width + lane) // repeat for lane in range(width)]
                yield (done + at) * repeat + copy * width, shuffle([value], picks)
        done += run.count


def _interleave(
    nest: Nest,
    lanes: int,
    source: Source,
    image: Int,
    place: Sequence[Int],
    count: Int,
    into: Array,
    target: Int,
) -> None:
    """A row of a planar image: a vector of each channel becomes as many vectors of pixels."""
    (run,), channels = source.runs, source.channels
    shape = [1, run.pitch, *source.extents]
    starts = [nest.keep(ravel([image, run.first + c, *place], shape)) for c in range(channels)]
    for at, width in nest.sweep(count, lanes):
        planes = [
            nest.keep(source.intake.held(run.array.load(start + at, width))) for start in starts
        ]
        for first, value in woven(nest, planes):
            nest.store(into, (target + at) * channels + first, value)
