"""A product that skips the zeros of its rows, of which a ReLU leaves half or more.

Rows have their zeros in different places, so they come one at a time, and each multiply-add loads
its own weights. Only the first cache is that quick. So the rows meet a *band* of a few panels in
chunks of the depth that stay there, and a word of bits says which elements of a chunk count.

The weights lie as for the register tile, and each sum has its terms in the same order. With finite
weights the results are the same, so the rows of each call decide which of the two is quicker.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from .. import compat
from ..builder.nest import Array, Nest, Variable
from ..builder.polynomials import fma
from ..compat import Expr, tir
from ..scalar import Bool, Int, ceil_div, equal, estimate, evened, minimum, negate, quotient, select
from ..targets.cpu import LINE_BYTES, Cpu
from ..vectors import constant, convert, fitting_lanes, lanes_of, splat
from .formats import FLOATS, Stored
from .operands import Block, Finish, Operand, Panel, blocks, finish_rows, part_rows
from .panels import Panels

_BITS = 64
#: The share of the first cache that a chunk of weights may take.
_NEAR_SHARE = 0.75
#: With fewer vectors in a band, each sum waits for the one before. With more, a chunk is too short.
_LEAST_VECTORS, _MOST_VECTORS = 6, 15
#: The cycles in which a row starts and leaves a chunk, beside those that move its sums.
_CHUNK_CYCLES = 24
#: Fewer rows do not repay bringing a chunk into the first cache.
LEAST_ROWS = 24
#: So many rows stand for all.
_SAMPLED = 8
#: Bands that do not divide the panels must be so much quicker: threads share them less evenly.
_UNEVEN = 1.04
#: The register tile takes so much longer than its multiply-adds.
_TILE_LOSS = 1.04


@dataclass(frozen=True)
class Band:
    """`count` neighbouring panels of `shape`. A last band is moved back to end with them."""

    cpu: Cpu
    shape: Panels
    count: int

    @classmethod
    def best(cls, cpu: Cpu, shape: Panels) -> "Band | None":
        """The quickest on rows that are half zeros, if the target and the panels allow any."""
        if cpu.arch != "x86" or shape.lanes != cpu.lanes("float32"):
            return None
        counts = range(ceil_div(_LEAST_VECTORS, shape.vectors), _MOST_VECTORS // shape.vectors + 1)
        bands = [cls(cpu, shape, count) for count in counts if count <= shape.count]

        def cost(band: Band) -> float:
            return band.time(0.5, band.depth) * (_UNEVEN if shape.count % band.count else 1)

        return min(bands, key=cost, default=None)

    @property
    def vectors(self) -> int:
        """The sums of a row."""
        return self.count * self.shape.vectors

    @property
    def depth(self) -> int:
        """The most elements of a chunk."""
        row_bytes = 4 * self.count * self.shape.width
        return min(int(_NEAR_SHARE * 1024 * self.cpu.core.near_kib / row_bytes), _BITS)

    def time(self, nonzero: float, chunk: float) -> float:
        """As a multiple of the register tile's, if that share of each `chunk` is `nonzero`."""
        core, bands = self.cpu.core, ceil_div(self.shape.count, self.count)
        each = nonzero * max(core.latency, core.near_cycles * self.vectors)
        each += (_CHUNK_CYCLES + 2 * self.vectors) / chunk
        return bands * each * core.units / (_TILE_LOSS * self.shape.count * self.shape.vectors)


@dataclass(frozen=True)
class _Chunk:
    """`size` elements of each row, from `offset` on. They meet the weights from row `line` on."""

    operand: Operand
    offset: Int
    line: Int
    size: int
    #: A bit for each of them that no other chunk has.
    own: Expr


class Rows:
    """`count` rows, of at most `most`, whose parts are `operands`; and their sums for one band."""

    def __init__(
        self, nest: Nest, band: Band, operands: Sequence[Operand], count: Int, most: Int
    ) -> None:
        self.nest, self.band, self.cpu, self.shape = nest, band, band.cpu, band.shape
        self.operands, self.count, self.most = operands, count, most
        self.depth = sum(each.count * each.length for each in operands)
        limit = part_rows(self.cpu, self.shape)
        #: The most elements that are summed apart from the others, if the depth is cut so.
        self.limit = limit if len(operands) == 1 and self.depth > limit else 0
        self.may_finish = not self.limit
        self.chunks = sum(map(self._chunk_count, operands))
        self.masks = nest.scratch(self.chunks * most, "uint64", "nonzeros")
        self.pitch = band.count * self.shape.width
        self.sums = nest.scratch(most * self.pitch, "float32", "band")
        pays = nest.variable(constant(0, "int32"))
        for _ in nest.when(count >= LEAST_ROWS):
            pays.set(convert(self._are_sparse(), "int32"))
        #: Whether to `multiply` them here, and not in the register tile.
        self.pays = pays.value > 0
        for _ in nest.when(self.pays):
            self._mark(count, lambda row: row)

    def multiply(self, first: Panel, apart: int, finishes: Sequence[Finish] = ()) -> None:
        """Sum the band that starts with `first`, whose panels lie so many words `apart`.

        If it `may_finish`, each row goes straight to the `finishes` of the panels.
        """
        nest, lanes, zeros = self.nest, self.shape.lanes, constant(0, "float32", self.shape.lanes)
        biases = [
            zeros if first.bias is None else first.array.load(first.bias + at, lanes)
            for at in self._vectors(apart)
        ]
        into, starts, slot = self.sums, biases, nest.variable(constant(0, "int64"))
        if self.limit:
            into = nest.scratch(self.most * self.pitch, "float32", "parts")
            starts = [zeros] * len(biases)
        for block in self._blocks():
            begin = nest.keep(slot.value)
            for chunk in self._chunks(block):
                begins = nest.keep(equal(slot.value, begin))
                ends = bool(finishes) and nest.keep(slot.value >= (self.chunks - 1) * self.count)
                weights, lead = self._weights(chunk, first, apart), self._lead(chunk, first, apart)
                for row in nest.range(self.count):
                    lead(row)
                    sums = self._resume(into, row, begins, starts)
                    for _ in nest.when(ends):
                        for each in finishes:
                            each.prepare(row)
                    self._add(sums, chunk, row, self.masks.load(slot.value + row), *weights)
                    self._leave(into, row, [x.value for x in sums], ends, finishes)
                slot.set(slot.value + self.count)
            for row in nest.range(self.count if self.limit else 0):
                sums = self._resume(self.sums, row, equal(begin, 0), biases)
                for total, at in zip(sums, self._places(row), strict=True):
                    nest.store(self.sums, at, total.value + into.load(at, lanes))

    def finish(self, number: Int, finish: Finish) -> None:
        """Hand on the sums of the band's panel `number`."""
        start = self.nest.keep(number * self.shape.width)

        def sums(row: Int) -> list[Expr]:
            columns = range(0, self.shape.width, self.shape.lanes)
            return [self.sums.load(start + row * self.pitch + x, self.shape.lanes) for x in columns]

        finish_rows(self.nest, finish, 0, self.count, sums, self.shape.vectors <= 2)

    def _are_sparse(self) -> Bool:
        """Whether some evenly spaced rows have so few nonzeros that this is the quicker way."""
        nest, size = self.nest, self.depth / self.chunks
        least, full = (self.band.time(nonzero, size) for nonzero in (0, 1))
        most = self.depth * (1 - least) / (full - least)
        self._mark(_SAMPLED, lambda row: quotient((2 * row + 1) * self.count, 2 * _SAMPLED))
        found = nest.variable(constant(0, "int64"))
        for chunk in nest.range(self.chunks):
            for row in nest.range(_SAMPLED):
                mask = self.masks.load(chunk * _SAMPLED + row)
                found.set(found.value + convert(tir.popcount(mask), "int64"))
        return found.value < math.floor(most * _SAMPLED)

    def _mark(self, count: Int, row_at: Callable[[Int], Int]) -> None:
        """Fill `masks` for `count` of the rows, chunk after chunk."""
        nest = self.nest
        for number in nest.range(count):
            row, slot = nest.keep(row_at(number)), nest.variable(convert(number, "int64"))
            for block in self._blocks():
                for chunk in self._chunks(block):
                    start = nest.keep(chunk.operand.start(row) + chunk.offset)
                    lanes, mask = fitting_lanes(self.shape.lanes, chunk.size), _word(0)
                    for at in (min(x, chunk.size - lanes) for x in range(0, chunk.size, lanes)):
                        values = chunk.operand.array.load(start + at, lanes)
                        mask |= _nonzeros(nest, values) << _word(at)
                    nest.store(self.masks, slot.value, mask & chunk.own)
                    slot.set(slot.value + count)

    def _resume(
        self, kept: Array, row: Int, begins: Bool, starts: Sequence[Expr]
    ) -> list[Variable]:
        """The sums of a row: `starts` if it `begins`, and else those that are `kept`."""
        lanes = self.shape.lanes
        sums = [self.nest.variable(constant(0, "float32", lanes)) for _ in starts]
        for anew in self.nest.branch(begins):
            for total, start, at in zip(sums, starts, self._places(row), strict=True):
                total.set(start if anew else kept.load(at, lanes))
        return sums

    def _add(
        self,
        sums: Sequence[Variable],
        chunk: _Chunk,
        row: Int,
        bits: Expr,
        weights: Array,
        start: Int,
        vectors: Sequence[int],
    ) -> None:
        """The inner loop, with a step for each of the `bits`."""
        nest, lanes = self.nest, self.shape.lanes
        inputs, mask = nest.keep(chunk.operand.start(row) + chunk.offset), nest.variable(bits)
        for _ in nest.repeat_while(tir.NE(mask.value, _word(0))):
            step = nest.keep(_lowest(mask.value))
            mask.set(mask.value & (mask.value - _word(1)))
            x = nest.keep(splat(chunk.operand.array.load(inputs + step), lanes))
            line = nest.keep(start + step * self.shape.width)
            for total, at in zip(sums, vectors, strict=True):
                total.set(fma(x, weights.load(line + at, lanes), total.value))

    def _leave(
        self, kept: Array, row: Int, sums: Sequence[Expr], ends: Bool, finishes: Sequence[Finish]
    ) -> None:
        nest, vectors = self.nest, self.shape.vectors
        for _ in nest.when(negate(ends)):
            for total, at in zip(sums, self._places(row), strict=True):
                nest.store(kept, at, total)
        for _ in nest.when(ends):
            for panel, each in enumerate(finishes):
                store = each.row(row)
                for vector, value in enumerate(each.ready(sums[panel * vectors :][:vectors])):
                    store(vector, value)

    def _weights(self, chunk: _Chunk, first: Panel, apart: int) -> tuple[Array, Int, list[int]]:
        """The floats that a chunk meets, where they start, and where each vector of a row lies."""
        nest, width, found = self.nest, self.shape.width, first.format or FLOATS
        if found == FLOATS:
            return first.array, nest.keep(first.start + chunk.line * width), self._vectors(apart)
        size = chunk.size * width
        wide = nest.scratch(self.band.count * size, "float32", "widened")
        for panel in nest.range(self.band.count):
            start = nest.keep(first.start + panel * apart)
            stored = Stored(nest, self.cpu, first.array, start, self.shape, found)
            for line, more, values in stored.rows(chunk.line, chunk.size):
                row = panel * size + (line - chunk.line + more) * width
                for vector, value in enumerate(values):
                    nest.store(wide, row + vector * self.shape.lanes, value)
        return wide, 0, self._vectors(size)

    def _lead(self, chunk: _Chunk, first: Panel, apart: int) -> Callable[[Int], None]:
        """Gives a row's share in the prefetch of the next chunk, or of the next band's first."""
        nest, pitch = self.nest, (first.format or FLOATS).words(1, self.shape.width)
        end, words = chunk.line + chunk.size, chunk.size * pitch
        onward = select(end < self.depth, end * pitch, first.leads * self.band.count * apart)
        start, pace = nest.keep(first.start + onward), nest.keep(ceil_div(words, self.count))
        usual = ceil_div(words, min(estimate(self.most, _BITS), _BITS))

        def lead(row: Int) -> None:
            for panel in range(self.band.count):
                for at in range(0, usual, LINE_BYTES // 4):
                    position = start + row * pace + (panel * apart + at)
                    self.cpu.prefetch(nest, first.array, position, level=2)

        return lead

    def _vectors(self, apart: int) -> list[int]:
        """Where each vector of the band lies, if its panels are so far `apart`."""
        columns = range(0, self.shape.width, self.shape.lanes)
        return [panel * apart + at for panel in range(self.band.count) for at in columns]

    def _places(self, row: Int) -> list[Int]:
        return [row * self.pitch + at for at in range(0, self.pitch, self.shape.lanes)]

    def _blocks(self) -> Iterator[Block | None]:
        return blocks(self.nest, self.operands[0], self.limit) if self.limit else iter([None])

    def _sizes(self, operand: Operand) -> tuple[int, int]:
        """The longest piece of a run that a block has, and the size of its chunks."""
        piece = evened(operand.length, self.limit) if self.limit else operand.length
        return piece, evened(piece, self.band.depth)

    def _chunk_count(self, operand: Operand) -> int:
        piece, size = self._sizes(operand)
        whole, rest = divmod(operand.length, piece)
        return operand.count * (whole * ceil_div(piece, size) + ceil_div(rest, size))

    def _chunks(self, given: Block | None) -> Iterator[_Chunk]:
        """Those of a block, or of the whole depth. The last of a run is moved back into it."""
        nest = self.nest
        for operand in self.operands:
            block, (_, size) = given or Block.whole(operand), self._sizes(operand)
            for offset, line in operand.runs(*block.runs):
                for number in nest.range(ceil_div(block.length, size)):
                    first, own = block.first + number * size, _word(2**size - 1)
                    if operand.length % size or self._sizes(operand)[0] % size:
                        count = minimum(block.length - number * size, size)
                        own = _word(2**_BITS - 1) >> _word(_BITS - count)
                        own = nest.keep(own << _word(first - minimum(first, operand.length - size)))
                        first = nest.keep(minimum(first, operand.length - size))
                    yield _Chunk(operand, offset + first, nest.keep(line + first), size, own)


def _word(value: Int) -> Expr:
    return tir.const(value, "uint64") if isinstance(value, int) else convert(value, "uint64")


def _lowest(mask: Expr) -> Expr:
    """The number of the lowest bit that is set."""
    zeros = compat.llvm_intrinsic("uint64", "llvm.cttz", mask, constant(1, "bool"))
    return convert(zeros, "int64")


def _nonzeros(nest: Nest, values: Expr) -> Expr:
    """A bit for each lane that is no zero; a NaN is none. TIR cannot make a word of booleans."""
    lanes = lanes_of(values)
    if lanes == 1:
        return convert(tir.Not(tir.EQ(values, constant(0, "float32"))), "uint64")
    name = f"nonzeros_{lanes}"
    nest.imports[name] = f"""
        define i64 @{name}(<{lanes} x float> %values) {{
          %lanes = fcmp une <{lanes} x float> %values, zeroinitializer
          %bits = bitcast <{lanes} x i1> %lanes to i{lanes}
          %word = zext i{lanes} %bits to i64
          ret i64 %word
        }}"""
    return tir.call_pure_extern("uint64", name, values)
