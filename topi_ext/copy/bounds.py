"""The geometry of slicing and splitting."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from ..builder.checks import require
from ..scalar import (
    Int,
    Keep,
    all_of,
    any_of,
    ceil_div,
    clamp,
    equal,
    fold,
    inline,
    known,
    maximum,
    minimum,
    product,
    provably_equal,
    quotient,
    remainder,
    select,
    unequal,
)

#: A bound this far out lies past the end of any axis, and is safe to do arithmetic on.
FAR = 2**40


@dataclass(frozen=True)
class Run:
    """`count` positions along an axis: start, start + step, ..."""

    start: Int
    step: Int
    count: Int


def slice_run(extent: Int, start: Int, end: Int, step: Int, onnx: bool, keep: Keep) -> Run:
    """The positions that `start:end:step` takes from an axis.

    ONNX differs from Python in one case: going backward from before the axis starts at 0,
    where Python takes nothing.
    """
    require(unequal(step, 0), "a step must not be 0")
    if known(start, end, step) and takes_everything(start, end, step):
        return Run(0, 1, extent)
    start, end = (keep(clamp(bound, -FAR, FAR)) for bound in (start, end))
    # No axis is longer than this, and TVM's simplifier overflows on a much larger divisor.
    step = keep(clamp(step, 1 - 2**31, 2**31 - 1))
    low = select(step > 0, 0, -1)
    start = keep(clamp(select(start < 0, start + extent, start), 0 if onnx else low, extent + low))
    end = keep(clamp(select(end < 0, end + extent, end), low, extent + low))
    distance = maximum(select(step > 0, end - start, start - end), 0)
    count = keep(ceil_div(distance, maximum(maximum(step, -step), 1)))
    return Run(start, 1 if known(count) and count <= 1 else step, count)


def takes_everything(start: int, end: int, step: int) -> bool:
    """Whether `start:end:step` is the whole of an axis of any extent."""
    return step == 1 and (start == 0 or start <= 1 - 2**31) and end >= 2**31 - 1


def slice_runs(
    shape: Sequence[Int],
    starts: Sequence[Int],
    ends: Sequence[Int],
    steps: Sequence[Int],
    axes: Sequence[Int],
    onnx: bool = False,
    keep: Keep = inline,
) -> list[Run]:
    """The positions that a slice takes from each axis of `shape`. Even `axes` may be unknown.

    Bounds that are unknown need a real `keep`: written out, they swamp TVM's simplifier.
    """
    rank = len(shape)
    lengths = [len(values) for values in (starts, ends, steps, axes)]
    require(len(set(lengths)) == 1, "starts, ends, steps and axes have lengths {}", lengths)
    for axis in axes:
        require(
            all_of(axis >= -rank, axis < rank), "axis {} is outside data of rank {}", axis, rank
        )
    axes = [select(axis < 0, axis + rank, axis) for axis in axes]
    distinct = all_of(*(unequal(a, b) for i, a in enumerate(axes) for b in axes[:i]))
    require(distinct, "axes {} name an axis twice", axes)
    runs = []
    for at, extent in enumerate(shape):
        bounds = [0, FAR, 1]
        for axis, *given in zip(axes, starts, ends, steps, strict=True):
            bounds = [
                select(equal(axis, at), new, old) for new, old in zip(given, bounds, strict=True)
            ]
        runs.append(slice_run(extent, bounds[0], bounds[1], bounds[2], onnx, keep))
    return runs


def is_whole(run: Run, extent: Int) -> bool:
    """Whether `run` provably takes all of an axis, in order."""
    from_start = known(run.start, run.step) and (run.start, run.step) == (0, 1)
    return from_start and provably_equal(run.count, extent)


def merge_runs(shape: Sequence[Int], runs: Sequence[Run]) -> tuple[Int, list[tuple[Int, Int]], int]:
    """A slice as few loops: (first element, (count, stride) of each, first axis in the last)."""
    base, loops, first_axis = 0, [(1, 1)], 0
    for axis, (run, extent) in enumerate(zip(runs, shape, strict=True)):
        size = product(shape[axis + 1 :])
        base = base + run.start * size
        count, stride = loops[-1]
        alone = known(count) and count == 1
        if alone or (is_whole(run, extent) and provably_equal(stride, extent * size)):
            loops[-1] = (count * run.count, run.step * size)
        elif not (known(run.count) and run.count == 1):
            loops.append((run.count, run.step * size))
            first_axis = axis
    return fold(base), [(fold(count), fold(stride)) for count, stride in loops], first_axis


def listed_sizes(extent: Int, sizes: Sequence[Int], infer: bool = True) -> list[Int]:
    """The parts of an axis with the given `sizes`. With `infer`, one -1 takes the rest."""
    lowest = -1 if infer else 0
    require(all_of(*(size >= lowest for size in sizes)), "sizes {} must not be negative", sizes)
    open_ended = [equal(size, -1) if infer else False for size in sizes]
    inferred = fold(sum(select(flag, 1, 0) for flag in open_ended))
    require(inferred <= 1, "sizes {} hold more than one -1", sizes)
    rest = fold(extent - sum(clamp(size, 0, FAR) for size in sizes))
    require(
        any_of(equal(rest, 0), all_of(rest > 0, inferred > 0)),
        "sizes {} do not add up to the axis of size {}",
        *(sizes, extent),
    )
    return [select(flag, rest, size) for flag, size in zip(open_ended, sizes, strict=True)]


def equal_sizes(extent: Int, sections: int, uneven: bool = False) -> list[Int]:
    """`sections` equal parts of an axis. With `uneven`, the last ones may be short or empty."""
    if not uneven:
        require(
            equal(remainder(extent, sections), 0),
            "an axis of size {} does not divide into {} equal parts",
            *(extent, sections),
        )
        return [quotient(extent, sections)] * sections
    size = ceil_div(extent, sections)
    return [clamp(extent - size * i, 0, size) for i in range(sections)]


def sizes_between(extent: Int, cuts: Sequence[int]) -> list[Int]:
    """The parts of an axis that is cut in front of each position in `cuts`."""
    edges = [0, *(minimum(cut, extent) for cut in cuts), extent]
    return [fold(end - start) for start, end in itertools.pairwise(edges)]
