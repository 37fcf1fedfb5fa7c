"""The CPU schedules of the norms. A row is read once, and then worked on in the first cache."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.polynomials import exp
from ..builder.records import dealt, woven
from ..builder.views import Output, View
from ..compat import Expr, tir
from ..reduce.reductions import working_type
from ..reduce.runs import reduce_row
from ..scalar import (
    Int,
    Pieces,
    as_expr,
    ceil_div,
    equal,
    estimate,
    known,
    maximum,
    product,
    unravel,
)
from ..targets.cpu import Cpu
from ..vectors import constant, convert, fitting_lanes, lanes_of, like, shuffle, splat

#: Across an inner axis, threads share this many vectors at a time.
_PIECE = 16
#: Rows of up to so many elements would leave most of a vector idle.
_TINY = 7
#: On rows of up to so many, a sum over lanes would take longer than all the rest.
_SHORT = 23


class _Line:
    """Holds a row between two passes, which must cover it with the same vectors.

    The last of them overlaps the one before, but has a place of its own here: a load that
    straddles two recent stores would wait for both.
    """

    def __init__(self, nest: Nest, width: Int, lanes: int, dtype: str) -> None:
        self._nest, self._array = nest, nest.scratch(maximum(width, 1) + lanes, dtype, "line")

    def store(self, at: Int, value: Expr) -> None:
        self._nest.store(self._array, ceil_div(at, lanes_of(value)) * lanes_of(value), value)

    def load(self, at: Int, lanes: int) -> Expr:
        return self._array.load(ceil_div(at, lanes) * lanes, lanes)


@loop_nest()
def norm(
    nest: Nest,
    cpu: Cpu,
    data: View,
    scale: View | None,
    shift: View | None,
    residual: View | None,
    output: Output,
    *,
    axis: int,
    epsilon: float,
    centred: bool,
) -> None:
    """The variance is that of the centred values, so nothing cancels."""
    nest.method("rows")
    dtype, first = working_type(data.dtype), axis % len(data.shape)
    rows, width = product(data.shape[:first]), product(data.shape[first:])
    lanes = _row_lanes(cpu, dtype, width)
    output, count = output.within(first), convert(as_expr(width), dtype)

    def given(at: Int, size: int) -> Expr:
        value = data.load(at, size)
        return convert(value if residual is None else value + residual.load(at, size), dtype)

    if _are_short(cpu, output, rows, width):

        def normed(values: Sequence[Expr]) -> Iterator[Expr]:
            def mean(terms: Iterable[Expr]) -> Expr:
                return nest.keep(functools.reduce(tir.Add, terms) * like(values[0], 1 / width))

            if centred:
                values = [nest.keep(each - values[0]) for each in values]
                middle = mean(values)
                values = [nest.keep(each - middle) for each in values]
            variance = mean(each * each for each in values)
            factor = nest.keep(like(variance, 1) / tir.sqrt(variance + like(variance, epsilon)))
            for at, each in enumerate(values):
                each *= factor
                for view, apply in ((scale, tir.Mul), (shift, tir.Add)):
                    if view is not None:
                        each = apply(each, splat(convert(view.load(at), dtype), lanes_of(each)))
                yield each

        _across_rows(nest, cpu, given, output, rows, width, normed)
        return
    for begin, end in cpu.share(nest, rows, 16 * width):
        line = _Line(nest, width, lanes, dtype)
        for row in nest.range(begin, end):
            start = nest.keep(row * width)
            origin = nest.keep(given(start, 1)) if centred else None

            def stored(at: Int, size: int) -> Expr:
                value = given(start + at, size)
                value = nest.keep(value - splat(origin, size) if centred else value)
                line.store(at, value)
                return value

            mean = (
                nest.keep(reduce_row(nest, "sum", stored, width, lanes, dtype) / count)
                if centred
                else None
            )

            def value(at: Int, size: int) -> Expr:
                return line.load(at, size) - splat(mean, size) if centred else line.load(at, size)

            def square(at: Int, size: int) -> Expr:
                each = nest.keep(value(at, size) if centred else stored(at, size))
                return each * each

            variance = reduce_row(nest, "sum", square, width, lanes, dtype) / count
            factor = nest.keep(constant(1, dtype) / tir.sqrt(variance + constant(epsilon, dtype)))
            for at, size in nest.sweep(width, lanes):
                result = value(at, size) * splat(factor, size)
                result = result if scale is None else result * convert(scale.load(at, size), dtype)
                result = result if shift is None else result + convert(shift.load(at, size), dtype)
                output.store(start + at, convert(result, output.dtype))


@loop_nest()
def softmax(nest: Nest, cpu: Cpu, data: View, output: Output, *, axis: int, log: bool) -> None:
    """Vectors run along the last axis, whether or not that is the one to sum over."""
    axis %= len(data.shape)
    shape = product(data.shape[:axis]), data.shape[axis], product(data.shape[axis + 1 :])
    for along in nest.branch(equal(shape[2], 1)):
        if along:
            nest.method("rows")
            _along_rows(nest, cpu, data, output.within(axis), *shape[:2], log)
        elif _are_few(cpu, output, axis, *shape[1:]):
            nest.method("few columns")
            _down_few_columns(nest, cpu, data, output.within(axis), *shape, log)
        else:
            nest.method("columns")
            _down_columns(nest, cpu, data, output.within(axis + 1), *shape, log)


def _along_rows(
    nest: Nest, cpu: Cpu, data: View, output: Output, rows: Int, width: Int, log: bool
) -> None:
    dtype = working_type(data.dtype)
    lanes = _row_lanes(cpu, dtype, width)
    if _are_short(cpu, output, rows, width) and not log:

        def shares(values: Sequence[Expr]) -> list[Expr]:
            largest = nest.keep(functools.reduce(tir.Max, values))  # a NaN spoils the total
            powers = [nest.keep(exp(nest.keep(each - largest))) for each in values]
            factor = nest.keep(_factor(functools.reduce(tir.Add, powers), log))
            return [each * factor for each in powers]

        _across_rows(nest, cpu, data.load, output, rows, width, shares)
        return
    for begin, end in cpu.share(nest, rows, 32 * width):
        powers = _Line(nest, width, lanes, dtype)
        for row in nest.range(begin, end):
            start = nest.keep(row * width)

            def load(at: Int, size: int) -> Expr:
                return convert(data.load(start + at, size), dtype)

            largest = nest.keep(reduce_row(nest, "max", load, width, lanes, dtype))

            def power(at: Int, size: int) -> Expr:
                value = nest.keep(exp(load(at, size) - splat(largest, size)))
                if not log:
                    powers.store(at, value)
                return value

            total = reduce_row(nest, "sum", power, width, lanes, dtype)
            factor = nest.keep(_factor(total, log))
            for at, size in nest.sweep(width, lanes):
                if log:
                    result = nest.keep(load(at, size) - splat(largest, size)) - splat(factor, size)
                else:
                    result = powers.load(at, size) * splat(factor, size)
                output.store(start + at, convert(result, output.dtype))


def _row_lanes(cpu: Cpu, dtype: str, width: Int) -> int:
    return fitting_lanes(cpu.lanes(dtype), estimate(width, cpu.lanes(dtype)))


def _are_short(cpu: Cpu, output: Output, rows: Int, width: Int) -> bool:
    many = known(rows) and rows >= 2 * cpu.lanes("float32") and output.first_dense_axis() == 0
    return known(width) and 1 < width <= (_SHORT if many else _TINY)


def _across_rows(
    nest: Nest,
    cpu: Cpu,
    load: Callable[[Int, int], Expr],
    output: Output,
    rows: Int,
    width: int,
    function: Callable[[Sequence[Expr]], Iterable[Expr]],
) -> None:
    """Each lane has a short row of its own. `function` takes and gives a vector for each column."""
    dtype, output = working_type(output.dtype), output.within(0)
    for begin, end in cpu.share(nest, rows, 32 * width):
        for row, lanes in nest.sweep(nest.keep(end - begin), cpu.lanes(dtype)):
            start = nest.keep((begin + row) * width)
            columns = dealt(nest, lambda *at: convert(load(*at), dtype), start, width, lanes, dtype)
            results = function(list(map(columns, range(width))))
            for at, value in woven(nest, list(map(nest.keep, results))):
                output.store(start + at, convert(value, output.dtype))


def _down_columns(
    nest: Nest,
    cpu: Cpu,
    data: View,
    output: Output,
    planes: Int,
    height: Int,
    width: Int,
    log: bool,
) -> None:
    dtype = working_type(data.dtype)
    pieces = Pieces.of(width, _PIECE * cpu.lanes(dtype), cpu.lanes(dtype))
    shape, piece = [planes, pieces.count], pieces.size
    for begin, end in cpu.share(nest, product(shape), 32 * height * piece):
        for item in nest.range(begin, end):
            plane, part = unravel(item, shape)
            start = nest.keep(plane * height * width + pieces.start(part))
            for (at,), size in nest.strips(piece, cpu.lanes(dtype), 1):
                largest, total = (
                    nest.variable(constant(x, dtype, size)) for x in (-float("inf"), 0)
                )

                def load(row: Int) -> Expr:
                    return convert(data.load(start + row * width + at, size), dtype)

                for row in nest.range(height):  # a NaN that is dropped here spoils the total
                    largest.set(tir.Max(largest.value, load(row)))
                for row in nest.range(height):
                    total.set(total.value + exp(load(row) - largest.value))
                factor = nest.keep(_factor(total.value, log))
                for row in nest.range(height):
                    result = _share(nest.keep(load(row) - largest.value), factor, log)
                    output.store(start + row * width + at, convert(result, output.dtype))


def _are_few(cpu: Cpu, output: Output, axis: int, height: Int, width: Int) -> bool:
    """Whether a vector that stays within a plane can hold more than one of its rows."""
    if not known(height, width) or output.first_dense_axis() > axis:
        return False
    return 0 < width < _row_lanes(cpu, working_type(output.dtype), height * width)


def _down_few_columns(
    nest: Nest,
    cpu: Cpu,
    data: View,
    output: Output,
    planes: Int,
    height: int,
    width: int,
    log: bool,
) -> None:
    """Vectors advance by whole rows, so that each lane keeps to its column.

    The lanes after those rows are left out of the sums. A last vector ends with the plane.
    """
    dtype, size = working_type(data.dtype), height * width
    lanes = _row_lanes(cpu, dtype, size)
    pitch, last = lanes - lanes % width, size - lanes
    steps = last // pitch + 1
    rest, lowest = size - steps * pitch, constant(-float("inf"), dtype, lanes)

    def turned(value: Expr, first: int) -> Expr:
        """Columns in the order in which they lie from element `first` on."""
        return shuffle([value], [(first + lane) % width for lane in range(lanes)])

    for begin, end in cpu.share(nest, planes, 32 * size):
        for plane in nest.range(begin, end):
            start = nest.keep(plane * size)

            def load(at: Int) -> Expr:
                return convert(data.load(start + at, lanes), dtype)

            def reduced(combine: Callable[..., Expr], term: Callable[[Expr], Expr]) -> Expr:
                picks = [min(lanes - rest + lane, lanes) for lane in range(lanes)]
                total = nest.variable(term(nest.keep(shuffle([load(last), lowest], picks))))
                for step in nest.range(steps):
                    total.set(combine(total.value, term(load(step * pitch))))
                rows = (
                    shuffle([total.value], [row + lane % width for lane in range(lanes)])
                    for row in range(0, pitch, width)
                )
                return nest.keep(functools.reduce(combine, rows))

            def store(at: Int, largest: Expr, factor: Expr) -> None:
                result = _share(nest.keep(load(at) - largest), factor, log)
                output.store(start + at, convert(result, output.dtype))

            largest = reduced(tir.Max, lambda x: x)  # a NaN that is dropped here spoils the total
            factor = reduced(tir.Add, lambda x: exp(nest.keep(x - largest)))
            factor = nest.keep(_factor(factor, log))
            for step in nest.range(steps):
                store(step * pitch, largest, factor)
            if last % pitch:
                store(last, turned(largest, last), turned(factor, last))


def _factor(total: Expr, log: bool) -> Expr:
    return tir.log(total) if log else like(total, 1) / total


def _share(gap: Expr, factor: Expr, log: bool) -> Expr:
    return gap - factor if log else exp(gap) * factor
