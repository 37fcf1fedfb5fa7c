"""The register tile: a few rows of one operand times one panel of the other.

A row is only a start address and some runs, so windows, strides, groups and slices of channels
need no copy. Its elements are floats, or `words` of narrower numbers. A last tile that is too tall
does its last row again.

Narrow weights widen in registers for a lone row, which waits for memory. For more rows they widen
once, into scratch memory. Rows that are `rounded` meet them as integers.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, cycle

from ..builder.nest import Array, Nest, Variable
from ..builder.polynomials import fma
from ..builder.shuffles import cut
from ..compat import Expr, tir
from ..scalar import (
    Int,
    ceil_div,
    clamp,
    estimate,
    known,
    maximum,
    minimum,
    quotient,
    select,
)
from ..targets.cpu import LINE_BYTES, Cpu
from ..vectors import (
    bitcast,
    constant,
    convert,
    fitting_lanes,
    fold_lanes,
    lanes_of,
    shuffle,
    splat,
)
from . import rounded, words
from .formats import FLOATS, Stored
from .operands import (
    Block,
    Finish,
    Operand,
    Panel,
    Store,
    blocks,
    finish_rows,
    held_rows,
    part_rows,
)
from .panels import Panels, is_paired, last_lanes, short_rows

#: A step of more multiply-adds gains nothing by unrolling, and LLVM may then spill the sums.
_LONG_STEP = 16
#: So many lone rows share the arithmetic of their addresses.
_TOGETHER = 4
#: From so many weights on, a panel for a lone row is a stream; so many sums hide its latency.
_STREAM, _CHAINS = 2048, 8
#: More streams side by side come no quicker.
_MOST_STREAMS = 3

Sums = list[list[Variable]]


def multiply(
    nest: Nest,
    cpu: Cpu,
    operands: Sequence[Operand],
    count: Int,
    height: int,
    panel: Panel,
    finish: Finish,
    most: Int | None = None,
) -> None:
    """`count` rows, whose parts are `operands`, times `panel`, in tiles of `height` rows.

    `most` is a bound on `count` that depends on shapes only. With it, a panel that is too large
    for the cache is taken in blocks, unless its columns are runs: each costs no more than a row.
    """
    if is_paired(cpu, panel.shape):
        panel, finish = _paired(nest, panel, finish)
    if most is not None and known(most) and most <= height:
        panel = replace(panel, leads=0)
    found, (operand, *others) = panel.format or FLOATS, operands
    product = _Product(nest, cpu, operands, count, height, panel, finish)
    limit = held_rows(cpu, panel.shape)
    deep = not others and operand.count is not None and estimate(panel.depth, 0) > limit
    tall = most is not None and estimate(most, height + 1) > height
    if deep and tall and not (found.rounded or product.is_dot(operand)):
        limit = part_rows(cpu, panel.shape) if product.is_float else limit
        product.in_blocks(blocks(nest, operand, limit, found.block or 1), most)
    else:
        product.at_once()


def stream_count(cpu: Cpu, operands: Sequence[Operand], panel: Panel) -> int:
    """How many such panels a lone row should `stream` at once, or 0 if it had better not."""
    (operand, *others), shape, found = operands, panel.shape, panel.format or FLOATS
    is_one_run = not others and known(operand.count) and operand.count == 1
    if not is_one_run or panel.depth * shape.width < _STREAM or shape.lanes == 1:
        return 0
    if is_paired(cpu, shape):
        return 1
    registers = shape.vectors * (3 if found.block else 1)
    return clamp(cpu.registers * 3 // 4 // registers, 1, min(_MOST_STREAMS, shape.count))


def stream(
    nest: Nest, cpu: Cpu, operand: Operand, panels: Sequence[Panel], finishes: Sequence[Finish]
) -> None:
    """One row times some `panels` of a layer, which should lie far apart.

    It waits for memory, and a core reads a few streams half again as fast as one.
    """
    (panel, *others), vectors = panels, panels[0].shape.vectors

    def row(index: Int) -> Store:
        stores = [each.row(index) for each in finishes]
        return lambda vector, value: stores[vector // vectors](vector % vectors, value)

    twins = tuple(nest.keep(each.start - panel.start) for each in others)
    panel, finish = replace(panel, leads=0, twins=twins), replace(finishes[0], row=row)
    if is_paired(cpu, panel.shape):
        panel, finish = _paired(nest, panel, finish)
    _Product(nest, cpu, [operand], 1, 1, panel, finish, is_alone=True).at_once()


def _paired(nest: Nest, panel: Panel, finish: Finish) -> tuple[Panel, Finish]:
    """The same product with both vectors of a row in one register, until they are stored."""
    lanes = panel.shape.lanes

    def row(index: Int) -> Store:
        store = finish.row(index)

        def halves(_: Int, value: Expr) -> None:
            for at, half in enumerate(cut(nest, value, 2)):
                store(at, half)

        return halves

    return replace(panel, shape=Panels(2 * lanes, 2 * lanes, 1)), replace(finish, row=row)


@dataclass
class _Product:
    nest: Nest
    cpu: Cpu
    operands: Sequence[Operand]
    count: Int
    height: int
    panel: Panel
    finish: Finish
    #: Whether one row meets a stream of weights.
    is_alone: bool = False

    def __post_init__(self) -> None:
        self.tiles = self.nest.keep(ceil_div(self.count, self.height))
        self.lanes, self.width = self.panel.shape.lanes, self.panel.shape.width
        #: Where each vector of a row of weights starts.
        starts = (0, *self.panel.twins)
        self.columns = [at + x for at in starts for x in range(0, self.width, self.lanes)]
        self.inputs = self.operands[0].array.dtype
        self.part_rows = part_rows(self.cpu, self.panel.shape)
        panel, self.format = self.panel, self.panel.format or FLOATS
        self.is_float = self.inputs == "float32"
        is_real = self.is_float or self.inputs == words.BFLOAT16 or self.format.rounded
        self.dtype = "float32" if is_real else "int32"
        self.stored = Stored(
            self.nest, self.cpu, panel.array, panel.start, panel.shape, self.format, panel.twins
        )
        #: The array that tiles read their weights from, and where the panel starts in it.
        self.weights = panel.array, panel.start
        #: Where the lanes that are computed start in each vector, and how many they are.
        self.spans = [(column, self.lanes) for column in self.columns]
        self.add: Callable[[Expr, Expr, Expr], Expr] = fma
        if self.inputs == words.BFLOAT16:
            self.add = partial(words.float_dot, self.nest, self.cpu)
        elif not is_real:
            self.add = partial(words.dot, self.cpu, self.inputs)

    def is_dot(self, operand: Operand) -> bool:
        """Whether each column lies in a run, and vectors can run along the depth of `operand`."""
        sized = known(operand.step, operand.length) and operand.step == 1 < operand.length
        return sized and (self.width == 1 or self.panel.turned) and self.is_float

    def at_once(self) -> None:
        """Each tile runs through the whole depth, and is finished from its registers."""
        nest, finish, vectors = self.nest, self.finish, len(self.columns)
        # In a taller tile, LLVM spends a shuffle or a gather on each input of a narrow vector.
        is_plain = self.is_float and self.format == FLOATS and not self.is_alone
        is_short = finish.short and estimate(self.panel.depth, 0) <= self.part_rows
        if finish.trims and is_short and self.height == 1 and is_plain:
            last = last_lanes(self.cpu, self.panel.shape)
            self.spans[-1] = self.width - last, last
        if not self.is_alone:
            self._widen(0, self.panel.depth)
        for tile, rows in self._tiles():
            biases = [nest.variable(self._bias(*span)).value for span in self.spans]
            sums = [[nest.variable(bias) for bias in biases] for _ in rows]
            self._add_all(sums, tile, rows)
            values = [total.value for totals in sums for total in totals]
            if finish.short:
                ready = iter(finish.ready(self._scaling()(values)))
                for store in map(finish.row, rows):
                    for vector in range(vectors):
                        store(vector, next(ready))
                continue
            spill = nest.scratch(len(values) * self.lanes, self.dtype, "tile")
            for at, value in enumerate(values):
                nest.store(spill, at * self.lanes, value)
            self._finish_from(spill, rows[0], minimum(self.count - rows[0], self.height))

    def in_blocks(self, parts: Iterator[Block], most: Int) -> None:
        """All tiles take one block of the depth, and keep their sums in memory for the next."""
        nest, height, width = self.nest, self.height, self.width
        kept = nest.scratch((most + height) * width, self.dtype, "partial")
        for row in nest.range(self.tiles * height):
            for column in self.columns:
                nest.store(kept, row * width + column, self._bias(column, self.lanes))
        for block in parts:
            self._widen(block.line, block.size)
            for tile in nest.range(self.tiles):
                places = [
                    [(tile * height + r) * width + c for c in self.columns] for r in range(height)
                ]
                zeros = constant(0, self.dtype, self.lanes)
                sums = [[nest.variable(zeros) for _ in row] for row in places]
                self._add(sums, tile, self._clamped_rows(tile), block, block)
                for at, total in zip(chain(*places), chain(*sums), strict=True):
                    nest.store(kept, at, kept.load(at, self.lanes) + total.value)
        self._finish_from(kept, 0, self.count)

    def _widen(self, first: Int, most: Int) -> None:
        """Make floats of the rows of narrow weights from `first` on, of which tiles read `most`."""
        if self.format == FLOATS or self.format.rounded:
            return
        nest, width = self.nest, self.width
        wide = nest.scratch(most * width, "float32", "widened")
        self.weights = wide, nest.keep(-first * width)
        for depth, more, vectors in self.stored.rows(
            first, nest.keep(minimum(self.panel.depth - first, most))
        ):
            for column, value in zip(self.columns, vectors, strict=True):
                nest.store(wide, (depth - first) * width + (more * width + column), value)

    def _tiles(self) -> Iterator[tuple[Int, list[Int]]]:
        """Yields each tile's number and rows.

        Short rows do not repay working out each one's addresses. They come at fixed distances,
        and those that are left over come one by one.
        """
        nest, height, panel = self.nest, self.height, self.panel
        short = self.finish.short and height <= short_rows(self.cpu, panel.shape, panel.depth)
        if not short or (known(self.count) and height > 1):
            for tile in nest.range(self.tiles):
                rows = self._rows(tile)
                for row in rows if height > 1 else ():  # a lone row stores in order
                    self.finish.prepare(row)
                yield tile, rows
            return
        together = height if height > 1 else _TOGETHER
        whole = nest.keep(quotient(self.count, together))
        for step in nest.range(whole):
            for first in range(0, together, height):
                rows = [step * together + (first + row) for row in range(height)]
                yield step * (together // height) + first, rows
        for row in nest.range(whole * together, self.count):
            yield quotient(row, height), [row]

    def _rows(self, tile: Int) -> list[Int]:
        count, height = self.count, self.height
        if height == 1:
            return [tile]
        if not known(count) or count < height:
            return self._clamped_rows(tile)
        first = tile * height
        first = self.nest.keep(minimum(first, count - height)) if count % height else first
        return [first + row for row in range(height)]

    def _clamped_rows(self, tile: Int) -> list[Int]:
        rows = (tile * self.height + row for row in range(self.height))
        return [self.nest.keep(minimum(row, self.count - 1)) for row in rows]

    def _bias(self, column: int, lanes: int) -> Expr:
        if self.panel.bias is None:
            return constant(0, self.dtype, lanes)
        bias = bitcast(self.panel.array.load(self.panel.bias + column, lanes), self.dtype)
        return bias * splat(self.panel.factors[0], lanes) if self.panel.factors else bias

    def _scaling(self) -> Callable[[Sequence[Expr]], Sequence[Expr]]:
        """The function that makes floats of whole rows of sums."""
        panel, lanes, lines = self.panel, self.lanes, []
        if panel.scales is None:
            return list
        for column in self.columns:
            scale, shift = (
                panel.array.load(panel.scales + row + column, lanes) for row in (0, self.width)
            )
            scale = scale * splat(panel.factors[1], lanes) if panel.factors else scale
            lines.append((self.nest.keep(scale), shift))
        return lambda sums: [
            fma(convert(total, "float32"), *line) for total, line in zip(sums, cycle(lines))
        ]

    def _add_all(self, sums: Sums, tile: Int, rows: Sequence[Int]) -> None:
        """Add the products of the whole depth."""
        nest, (operand, *others), depth = self.nest, self.operands, self.panel.depth
        is_plain = self.is_float and not (others or self.is_dot(operand))
        is_long = known(depth, operand.count, operand.length) and depth > self.part_rows
        if not (is_plain and is_long):
            self._add(sums, tile, rows)
            return
        totals, zeros = list(chain(*sums)), constant(0, "float32", self.lanes)
        earlier = nest.scratch(len(totals) * self.lanes, "float32", "earlier")
        places = range(0, len(totals) * self.lanes, self.lanes)
        for at, total in zip(places, totals, strict=True):
            nest.store(earlier, at, total.value)
        for block in blocks(nest, operand, self.part_rows, self.format.block or 1):
            parts = [[nest.variable(zeros) for _ in row] for row in sums]
            self._add(parts, tile, rows, block)
            for at, part in zip(places, chain(*parts), strict=True):
                nest.store(earlier, at, earlier.load(at, self.lanes) + part.value)
        for at, total in zip(places, totals, strict=True):
            total.set(earlier.load(at, self.lanes))

    def _add(
        self,
        sums: Sums,
        tile: Int,
        rows: Sequence[Int],
        part: Block | None = None,
        held: Block | None = None,
    ) -> None:
        """Add the products of `part` of the depth.

        The tiles share the prefetch of what follows the block that they have `held`, or the panel.
        A lone tile reads the weights once and in order, and a second stream would slow that one.
        """
        nest, panel, width = self.nest, self.panel, self.width
        if self.format.rounded:
            (operand,) = self.operands
            starts = [nest.keep(operand.start(row)) for row in rows]
            rounded.Tile(self.stored, operand.array, starts, sums).add(panel.depth, tile)
            return
        if self.is_alone and self.is_float:
            self._stream(sums[0], part or Block.whole(self.operands[0]))
            return
        pitch = ceil_div(self.format.words(self.format.block or 1, width), self.format.block or 1)
        share = minimum(ceil_div(pitch, maximum(self.tiles, 1)), LINE_BYTES // 4)
        pace = nest.keep(select(self.tiles > 1, share, 0) * panel.leads)
        for operand in self.operands:
            block = part or Block.whole(operand, panel.depth)
            top, size = (held.line, held.size) if held else (0, panel.depth)
            beyond = panel.start + (top + size) * pitch
            starts = [nest.keep(operand.start(row) + block.first * operand.step) for row in rows]
            if self.is_dot(operand):
                self._dots(sums, operand, starts)
                continue
            for offset, first in operand.runs(*block.runs):
                line = first + block.first
                ahead = nest.keep(beyond + (tile * size + line - top) * pace)
                done = self._by_matrices(
                    sums, operand, [at + offset for at in starts], line, block.length
                )
                for k, group in self._steps(block.length - done, self._group(operand)):
                    k += done
                    rows_at = [at + offset + k * operand.step for at in starts]
                    inputs = (self._elements(operand, at, group) for at in rows_at)
                    at = nest.keep(self.weights[1] + (line + k) * width)
                    (self._step if group == 1 else self._by_lane)(sums, inputs, at)
                    for each in range(group) if not known(pace) or pace else ():
                        self.cpu.prefetch(nest, panel.array, ahead + (k + each) * pace, level=2)

    def _stream(self, totals: Sequence[Variable], block: Block) -> None:
        nest, (operand,) = self.nest, self.operands
        start, zeros = nest.keep(operand.start(0)), constant(0, "float32", self.lanes)
        ways = fitting_lanes(4, max(_CHAINS // len(totals), 1))
        chains = [totals, *([nest.variable(zeros) for _ in totals] for _ in range(ways - 1))]
        for depth, more, weights in self.stored.rows(block.first, block.length):
            x = nest.keep(splat(operand.array.load(start + depth + more), self.lanes))
            for weight, total in zip(weights, chains[more % ways], strict=True):
                total.set(fma(x, weight, total.value))
        for total, *others in zip(*chains, strict=True):
            total.set(sum((each.value for each in others), total.value))

    def _by_matrices(
        self, sums: Sums, operand: Operand, starts: Sequence[Int], line: Int, length: Int
    ) -> Int:
        """Add four words of each row at a time with ARM's i8mm, if it can; gives how many."""
        nest, (array, first) = self.nest, self.weights
        fits = self.inputs == "int8" and self.lanes == 4 and len(starts) % 2 == 0
        if not (self.cpu.has_byte_matrices and fits and self._group(operand) == 4):
            return 0
        squares, steps = words.Squares(nest, sums), nest.keep(quotient(length, 4))
        for step in nest.range(steps):
            rows = [nest.keep(self._elements(operand, at + 16 * step, 4)) for at in starts]
            at = nest.keep(first + (line + 4 * step) * self.width)
            for half in (0, 2):
                pair = (
                    [
                        bitcast(array.load(at + (k * self.width + c), 4), "int32")
                        for c in self.columns
                    ]
                    for k in (half, half + 1)
                )
                squares.add(rows, (half, half + 1), words.zipped(nest, *pair))
        squares.finish()
        return 4 * steps

    def _steps(self, length: Int, group: int) -> Iterator[tuple[Int, int]]:
        if self.cpu.arch == "x86" and self.height * len(self.columns) > _LONG_STEP:
            return ((k, 1) for k in self.cpu.rolled(self.nest, length))
        return self.nest.cover(length, group)

    def _dots(self, sums: Sums, operand: Operand, starts: Sequence[Int]) -> None:
        """Vectors run along the depth. The last overlaps, and is masked."""
        nest, lanes = self.nest, fitting_lanes(self.cpu.lanes("float32"), operand.length)
        zeros, rest = constant(0, "float32", lanes), operand.length % lanes
        panel, parts = self.panel, [[nest.variable(zeros) for _ in row] for row in sums]
        for offset, first in operand.runs(0, operand.count):

            def add(k: Int, seen: int) -> None:
                def load(array: Array, at: Int) -> Expr:
                    picks = [i if i >= seen else lanes for i in range(lanes)]
                    return shuffle([array.load(at + k, lanes), zeros], picks)

                lines = (panel.start + column * panel.depth + first for column in self.columns)
                weights = [nest.keep(load(panel.array, line)) for line in lines]
                for start, row in zip(starts, parts, strict=True):
                    x = nest.keep(load(operand.array, start + offset))
                    for weight, part in zip(weights, row, strict=True):
                        part.set(fma(x, weight, part.value))

            for step in nest.range(operand.length // lanes):
                add(step * lanes, 0)
            if rest:
                add(operand.length - lanes, lanes - rest)
        for total, part in zip(chain(*sums), chain(*parts), strict=True):
            total.set(total.value + fold_lanes(nest.keep, part.value, tir.Add))

    def _group(self, operand: Operand) -> int:
        """How many elements of a row are loaded at once. ARM multiplies by a lane of a vector."""
        adjacent = known(operand.step) and operand.step == words.per_word(self.inputs)
        return {"aarch64": 4, "arm": 2}.get(self.cpu.arch, 1) if adjacent else 1

    def _elements(self, operand: Operand, at: Int, count: int) -> Expr:
        value = operand.array.load(at, count * words.per_word(self.inputs))
        return value if self.is_float else words.recast(value, self.dtype)

    def _step(self, sums: Sums, inputs: Iterator[Expr], at: Int) -> None:
        """One element of each row, times the row of weights `at`."""
        keep, lanes = self.nest.keep, self.lanes
        weights = [keep(self.weights[0].load(at + first, count)) for first, count in self.spans]
        for element, totals in zip(inputs, sums, strict=True):
            x = keep(splat(element, lanes))
            for weight, total in zip(weights, totals, strict=True):
                total.set(self.add(shuffle([x], range(lanes_of(weight))), weight, total.value))

    def _by_lane(self, sums: Sums, inputs: Iterator[Expr], at: Int) -> None:
        """A few elements of each row stay in registers, and the weights pass one by one."""
        keep, lanes = self.nest.keep, self.lanes
        groups = list(map(keep, inputs))
        for lane in range(lanes_of(groups[0])):
            for vector, column in enumerate(self.columns):
                weight = keep(self.weights[0].load(at + (lane * self.width + column), lanes))
                for group, totals in zip(groups, sums, strict=True):
                    total = totals[vector]
                    total.set(self.add(splat(shuffle([group], [lane]), lanes), weight, total.value))

    def _finish_from(self, sums: Array, first: Int, count: Int) -> None:
        scaled, vectors = self._scaling(), len(self.columns)

        def row(number: Int) -> Sequence[Expr]:
            places = ((number * vectors + at) * self.lanes for at in range(vectors))
            return scaled([sums.load(at, self.lanes) for at in places])

        in_pairs = vectors <= 2 and self.height > 1
        finish_rows(self.nest, self.finish, first, count, row, in_pairs)
