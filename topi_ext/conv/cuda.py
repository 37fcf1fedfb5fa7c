"""The CUDA schedule of convolutions: a product whose rows are pixels, gathered as they load."""

from collections.abc import Callable, Sequence
from typing import Any

from ..builder.lowering import LoopNest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..compat import Expr, tir
from ..matmul.cuda import matrices, summed_as
from ..matmul.grid import SIDES, Operand, Product, multiply, zero_unless
from ..scalar import Bool, Int, all_of, clamp, known, product, quotient, ravel
from ..targets.gpu import Gpu
from ..targets.grid import Grid, alignment, widest
from ..vectors import constant, convert
from .compute import source_of
from .layers import Layer

#: A group with fewer outputs would leave most of a tile empty.
_LEAST_COLUMNS = 4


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

        def open_pixel(group: Int, pixel: Int, lanes: int) -> Callable[[Int], list[Expr]]:
            load = self._loader(pixel, lanes)

            def at_depth(at: Int) -> list[Expr]:
                tap, channel = grid.coordinates(at, [layer.taps, self.inputs])
                return load(tap, group * self.inputs + channel)

            return at_depth

        def store(group: Int, pixel: Int, column: Int, sums: Sequence[Expr]) -> None:
            self._store(pixel, group * self.outputs + column, sums)

        left = Operand(
            self.pixels, True, alignment(widest(self.data.dtype), self.inputs), open_pixel
        )
        shape, strides = [layer.groups, self.outputs, depth], [self.outputs, 1, layer.outputs]
        right = matrices(grid, self.weight, shape, strides, shape[:1])
        return Product(layer.groups, left, right, depth, self.dtype, store)

    def by_channels(self) -> None:
        """A thread for each output; for a few neighbours, if each has an input of its own."""
        grid, layer = self.grid, self.layer
        grid.method("channels")
        depthwise = self.inputs == self.outputs == 1
        lanes = alignment(min(widest(self.data.dtype), 4), layer.outputs) if depthwise else 1
        shape = [self.pixels, layer.outputs // lanes]
        for (item,) in grid.items(product(shape)):
            pixel, vector = grid.coordinates(item, shape)
            load, channel = self._loader(pixel, lanes), vector * lanes
            sums = [grid.variable(constant(0, self.dtype)) for _ in range(lanes)]
            for tap in grid.range(layer.taps):
                for inner in grid.range(self.inputs):
                    values = load(tap, quotient(channel, self.outputs) * self.inputs + inner)
                    at = (tap * self.inputs + inner) * layer.outputs + channel
                    for total, x, w in zip(
                        sums, values, self._read(self.weight, at, lanes), strict=True
                    ):
                        total.set(total.value + x * w)
            self._store(pixel, channel, [total.value for total in sums])

    def _read(self, view: View, position: Int, lanes: int) -> list[Expr]:
        return [convert(each, self.dtype) for each in self.grid.read(view, position, lanes)]

    def _loader(self, pixel: Int, lanes: int) -> Callable[[Int, Int], list[Expr]]:
        locate = reader(self.grid, self.layer, self.extents, pixel)

        def load(tap: Int, channel: Int) -> list[Expr]:
            image, cell, inside = locate(tap)
            at = self.grid.index(image * product(self.extents) + cell) * self.layer.inputs + channel
            return zero_unless(inside, self._read(self.data, at, lanes))

        return load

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
            if layer.groups > 1 and work.outputs < _LEAST_COLUMNS:
                work.by_channels()
            else:
                multiply(grid, work.as_product(), rows, columns)

    return LoopNest(emit, {"rows": SIDES, "columns": SIDES}, applies)
