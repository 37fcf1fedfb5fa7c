"""Boxes of pixels: the unit of work of every method, sized to stay in cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...builder.nest import Nest
from ...scalar import (
    Bool,
    Int,
    ceil_div,
    equal,
    evened,
    known,
    maximum,
    minimum,
    part_of,
    product,
    quotient,
    remainder,
    select,
    unravel,
)
from ...window import Slide


@dataclass(frozen=True)
class Span:
    """`count` positions along an axis from `first` on; at most `most`, which needs shapes only."""

    first: Int
    count: Int
    most: Int


Box = list[Span]


def under(box: Box, axes: Sequence[Slide]) -> Box:
    """The input that the outputs in `box` see, with its padding."""

    def seen(count: Int, axis: Slide) -> Int:
        return (count - 1) * axis.stride + ((axis.kernel - 1) * axis.dilation + 1)

    return [
        Span(axis.start(span.first), seen(span.count, axis), seen(span.most, axis))
        for span, axis in zip(box, axes, strict=True)
    ]


def inside(nest: Nest, box: Box, extents: Sequence[Int]) -> Box:
    """The part of `box` that is no padding."""
    spans = []
    for span, extent in zip(box, extents, strict=True):
        first = nest.keep(minimum(maximum(span.first, 0), extent))
        count = nest.keep(maximum(minimum(span.first + span.count, extent) - first, 0))
        spans.append(Span(first, count, minimum(span.most, extent)))
    return spans


def pixels(nest: Nest, box: Sequence[Span]) -> Iterator[list[Int]]:
    """Loops over `box`; yields each pixel's distance from its first along each axis."""
    if not box:
        yield []
        return
    for step in nest.range(box[0].count):
        for rest in pixels(nest, box[1:]):
            yield [step, *rest]


def sizes(extents: Sequence[Int], budget: int, least: int, grains: Sequence[int]) -> list[Int]:
    """The extents of a box of about `budget` pixels, each a multiple of its grain.

    Boxes are as wide as leaves them `least` pixels on each other axis.
    """
    result: list[Int] = []
    for at, extent in reversed(list(enumerate(extents))):
        grain, above = grains[at], product(max(least, each) for each in grains[:at])
        room = quotient(budget, product(result) * above * grain)
        result.insert(0, evened(ceil_div(extent, grain), maximum(room, 1)) * grain)
    return result


def walk(
    nest: Nest,
    batch: Int,
    extents: Sequence[Int],
    most: Sequence[Int],
    grain: int,
    task: Int,
    tasks: Int,
) -> Iterator[tuple[Int, Box, Bool]]:
    """A task's share of the rows, which are counted in `grain`s.

    Yields each box with its image, and whether it lies right below the one before.
    """
    height, *others = extents
    units = ceil_div(height, grain)
    shape = [batch, *map(ceil_div, others, most[1:])]
    begin, end = map(nest.keep, part_of(product(shape) * units, task, tasks))
    for strip, first, stop in nest.rows(begin, end, units):
        image, *places = map(nest.keep, unravel(strip, shape))
        across = [piece(nest, *each) for each in zip(places, others, most[1:], strict=True)]
        count = nest.keep(stop - first)
        bands = nest.keep(ceil_div(count, ceil_div(most[0], grain)))
        for band in nest.range(bands):
            top, bottom = (
                nest.keep((first + each) * grain) for each in part_of(count, band, bands)
            )
            rows = Span(top, nest.keep(minimum(bottom, height) - top), most[0])
            yield image, [rows, *across], band > 0


def piece(nest: Nest, place: Int, extent: Int, size: Int) -> Span:
    """The one at `place` of the pieces of `size` that `extent` is cut into."""
    if known(extent, size) and extent <= size:
        return Span(0, extent, size)
    return Span(nest.keep(place * size), nest.keep(minimum(extent - place * size, size)), size)


def whole(span: Span, grain: int) -> Span:
    """`span`, continued to a multiple of `grain`."""
    return Span(span.first, *(ceil_div(each, grain) * grain for each in (span.count, span.most)))


def even_ways(panels: int, tasks: Int) -> Int:
    """The most parts that both `panels` and `tasks` divide into."""
    ways: Int = 1
    for divisor in (each for each in range(2, min(panels, 64) + 1) if panels % each == 0):
        ways = select(equal(remainder(tasks, divisor), 0), divisor, ways)
    return ways


def by_panels(
    nest: Nest, panels: int, grain: int, ways: Int, task: Int, tasks: Int
) -> tuple[tuple[Int, Int], Int, Int]:
    """Threads share the panels in so many `ways`, which divide `tasks`, and the rows from there on.

    Gives a task's range of panels, which starts at a multiple of `grain`; its number among those
    that share the rows; and theirs.
    """
    first, stop = part_of(ceil_div(panels, grain), remainder(task, ways), ways)
    stop = minimum(stop * grain, panels) if panels % grain else stop * grain
    first, stop = nest.keep(first * grain), nest.keep(stop)
    return (first, stop), nest.keep(quotient(task, ways)), nest.keep(quotient(tasks, ways))
