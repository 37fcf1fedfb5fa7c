"""The CUDA schedules of convolutions: most are a product whose rows are gathered pixels."""

from collections.abc import Callable, Sequence
from typing import Any

from ..builder.lowering import LoopNest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..compat import Expr, tir
from ..matmul.cuda.operands import Operand, Product, matrices, summed_as, zero_unless
from ..matmul.cuda.tiles import SIDES, multiply
from ..scalar import Bool, Int, all_of, ceil_div, clamp, estimate, known, product, quotient, ravel
from ..targets.gpu import BUSY_THREADS, Gpu
from ..targets.grid import Grid, alignment, in_vector, widest
from ..vectors import constant, convert
from .compute import source_of
from .layers import Layer

#: A group with fewer outputs would leave most of a tile empty.
_LEAST_COLUMNS = 4
#: The longest row of a depthwise window that stays in registers.
_MOST_TAPS = 11


def reader(
    grid: Grid, layer: Layer, extents: Sequence[Int], pixel: Int
) -> Callable[[Int], tuple[Int, Int, Bool]]:
    """For an output pixel of the batch, and a tap: the image, its cell, and whether it has one."""
    image, *place = grid.coordinates(pixel, [1, *layer.output_extents(extents)])

    def locate(tap: Int) -> tuple[Int, Int, Bool]:
        taps = zip(layer.axes(extents), place, grid.coordinates(tap, layer.kernel), strict=True)
        found = [source_of(layer, *each) for each in taps]
        index = [clamp(at, 0, n - 1) for (at, _), n in zip(found, extents, strict=True)]
        return image, ravel(index, extents), all_of(*(inside for _, inside in found))

    return locate


class _Convolution:
    """A layer on channels-last data, with weights [*kernel, inputs of a group, outputs]."""

    def __init__(
        self, grid: Grid, layer: Layer, data: View, weight: View, bias: View | None, output: Output
    ) -> None:
        self.grid, self.layer, self.data, self.weight = grid, layer, data, weight
        self.bias, self.output, self.dtype = bias, output, summed_as(data.dtype)
        self.inputs, self.outputs = layer.inputs // layer.groups, layer.outputs // layer.groups
        self.pixels, self.extents = product(output.shape[:-1]), data.shape[1:-1]

    def as_product(self) -> Product:
        """With a batch for each group."""
        grid, layer, depth = self.grid, self.layer, self.layer.taps * self.inputs

        def locate(group: Int, pixel: Int) -> Callable[[Int], tuple[Int, Bool]]:
            place = self._locator(pixel)

            def at_depth(at: Int) -> tuple[Int, Bool]:
                tap, channel = grid.coordinates(at, [layer.taps, self.inputs])
                return place(tap, group * self.inputs + channel)

            return at_depth

        def store(group: Int, pixel: Int, column: Int, sums: Sequence[Expr]) -> None:
            self._store(pixel, group * self.outputs + column, sums)

        lanes = alignment(in_vector(self.data.dtype), self.inputs)
        left = Operand.stored(grid, self.data, self.pixels, True, lanes, locate)
        shape, strides = [layer.groups, self.outputs, depth], [self.outputs, 1, layer.outputs]
        right = matrices(grid, self.weight, shape, strides, shape[:1])
        return Product(layer.groups, left, right, depth, store)

    def by_strips(self) -> None:
        """Depthwise: a thread has a few channels of neighbouring pixels, which share cells."""
        grid, layer, (*rows, width, channels) = self.grid, self.layer, self.output.shape
        grid.method("depthwise")
        lanes, (*outer, axis) = self._channel_lanes(), layer.axes(self.extents)
        vectors = estimate(self.pixels, BUSY_THREADS) * channels // lanes
        strip, taps = min(4 if vectors >= BUSY_THREADS else 2, estimate(width, 4)), layer.kernel[-1]
        offsets = [[i * axis.stride + k * axis.dilation for i in range(strip)] for k in range(taps)]
        shape = [*rows, ceil_div(width, strip), channels // lanes]
        for (item,) in grid.items(product(shape)):
            image, *place, part, vector = grid.coordinates(item, shape)
            first, channel = grid.index(axis.start(part * strip)), vector * lanes
            sums = [
                [grid.variable(constant(0, self.dtype)) for _ in range(lanes)] for _ in offsets[0]
            ]
            for line in grid.range(layer.taps // taps):
                above = grid.coordinates(line, layer.kernel[:-1]) if outer else []
                found = [source_of(layer, *x) for x in zip(outer, place, above, strict=True)]
                index = [
                    clamp(at, 0, n - 1) for (at, _), n in zip(found, self.extents, strict=False)
                ]
                row = grid.index(ravel([image, *index], self.data.shape[:-2]) * axis.extent)
                cells = {}
                for offset in sorted({x for each in offsets for x in each}):
                    at = first + offset
                    inside = all_of(at >= 0, at < axis.extent, *(holds for _, holds in found))
                    at = grid.index(row + clamp(at, 0, axis.extent - 1)) * channels + channel
                    cells[offset] = zero_unless(inside, self._read(self.data, at, lanes))
                for tap, picks in enumerate(offsets):
                    weights = self._read(
                        self.weight, (line * taps + tap) * channels + channel, lanes
                    )
                    for totals, offset in zip(sums, picks, strict=True):
                        for total, x, w in zip(totals, cells[offset], weights, strict=True):
                            total.set(total.value + x * w)
            for i, totals in enumerate(sums):
                for _ in grid.when(part * strip + i < width):
                    pixel = ravel([image, *place, part * strip + i], [*rows, width])
                    self._store(pixel, channel, [total.value for total in totals])

    def _channel_lanes(self) -> int:
        """How many neighbouring channels a thread takes: several if each has its own input."""
        most = min(widest(self.data.dtype), 4) if self.inputs == self.outputs == 1 else 1
        return alignment(most, self.layer.outputs)

    def by_channels(self) -> None:
        """A thread for each output, or for a few channels."""
        grid, layer = self.grid, self.layer
        grid.method("channels")
        lanes = self._channel_lanes()
        shape = [self.pixels, layer.outputs // lanes]
        for (item,) in grid.items(product(shape)):
            pixel, vector = grid.coordinates(item, shape)
            place, channel = self._locator(pixel), vector * lanes
            sums = [grid.variable(constant(0, self.dtype)) for _ in range(lanes)]
            for tap in grid.range(layer.taps):
                for inner in grid.range(self.inputs):
                    at, inside = place(tap, quotient(channel, self.outputs) * self.inputs + inner)
                    values = zero_unless(inside, self._read(self.data, at, lanes))
                    at = (tap * self.inputs + inner) * layer.outputs + channel
                    for total, x, w in zip(
                        sums, values, self._read(self.weight, at, lanes), strict=True
                    ):
                        total.set(total.value + x * w)
            self._store(pixel, channel, [total.value for total in sums])

    def _read(self, view: View, position: Int, lanes: int) -> list[Expr]:
        return [convert(each, self.dtype) for each in self.grid.read(view, position, lanes)]

    def _locator(self, pixel: Int) -> Callable[[Int, Int], tuple[Int, Bool]]:
        """For a tap and a channel: the position in the data, and whether there is one."""
        locate = reader(self.grid, self.layer, self.extents, pixel)

        def place(tap: Int, channel: Int) -> tuple[Int, Bool]:
            image, cell, inside = locate(tap)
            cell = self.grid.index(image * product(self.extents) + cell)
            return cell * self.layer.inputs + channel, inside

        return place

    def _store(self, pixel: Int, channel: Int, sums: Sequence[Expr]) -> None:
        if self.bias is not None:
            sums = list(map(tir.Add, sums, self._read(self.bias, channel, len(sums))))
        values = [convert(each, self.output.dtype) for each in sums]
        self.grid.write(self.output, pixel * self.layer.outputs + channel, values)


def schedule(describe: Callable[..., Layer]) -> LoopNest:
    """The schedule of an op whose layer `describe(data, weight, **attributes)` gives."""

    def applies(_: View, weight: View, __: View | None, **___: Any) -> bool:
        return known(*weight.shape) and all(weight.shape)

    def emit(nest: Nest, gpu: Gpu, *views: Any, rows: int, columns: int, **attributes: Any) -> None:
        data, weight, _, output = views
        layer = describe(data, weight, **attributes)
        for grid in gpu.grid(nest, [data, weight, output]):
            work = _Convolution(grid, layer, *views)
            is_depthwise = layer.groups > 1 and work.inputs == work.outputs == 1
            if is_depthwise and layer.method == "direct" and layer.kernel[-1] <= _MOST_TAPS:
                work.by_strips()
            elif layer.groups > 1 and work.outputs < _LEAST_COLUMNS:
                work.by_channels()
            else:
                multiply(grid, work.as_product(), rows, columns)

    return LoopNest(emit, {"rows": SIDES, "columns": SIDES}, applies)
