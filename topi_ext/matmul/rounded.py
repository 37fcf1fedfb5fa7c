"""Products of integer weights in blocks, with rows that are rounded to int8 in blocks too.

A block's sum is exact, and is then scaled. Lanes run across columns, so no sum is across lanes.
A rounded row has for each block of the weights its bytes, its scale, and the negative of its sum.
"""

from collections.abc import Sequence

from .. import compat
from ..builder.nest import Array, Nest, Variable
from ..builder.polynomials import fma
from ..compat import Expr
from ..quantize.blocks import rounding
from ..scalar import Int, ceil_div, minimum, quotient
from ..targets.cpu import LINE_BYTES, Cpu
from ..vectors import bitcast, constant, convert, fold_lanes, lanes_of, like, shuffle, splat
from . import words
from .formats import Format, Stored

#: The vectors of a panel.
VECTORS = 2
#: So many depths are unrolled. Their products with halves of bytes still fit an int16.
_STRETCH = 32
_BYTE_PAIRS = {8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}


def is_possible(cpu: Cpu) -> bool:
    """Whether `cpu` multiplies bytes."""
    return bool(cpu.dot_bytes) or (
        cpu.arch == "x86" and 32 <= cpu.narrow_vector_bytes == cpu.vector_bytes
    )


def height(cpu: Cpu, found: Format) -> int:
    """The rows of a tile. Each has a sum of integers and one of floats for each vector."""
    if cpu.dot_bytes and cpu.registers > 16:
        return 6 if cpu.arch == "x86" or cpu.has_byte_matrices else 4
    return 4 if cpu.dot_bytes or found.bits == 4 else 2


def pitch(found: Format, depth: int) -> int:
    """The words of a rounded row."""
    return depth // found.block * (found.block // 4 + 2)


def round_row(
    nest: Nest, cpu: Cpu, found: Format, depth: int, row: tuple[Array, Int], into: tuple[Array, Int]
) -> None:
    """Round `depth` floats. Both `row` and `into` are an array and a place in it."""
    (source, start), (target, first), lanes = row, into, cpu.lanes("float32")
    each = found.rounded // found.block
    for group in nest.range(ceil_div(depth, found.rounded)):
        count = (
            minimum(depth // found.block - group * each, each) if depth % found.rounded else each
        )
        origin = nest.keep(start + group * found.rounded)
        scale, steps = rounding(
            nest, lambda *at: source.load(origin + at[0], at[1]), count * found.block, lanes
        )
        for block in nest.range(count):
            at = nest.keep(first + (group * each + block) * pitch(found, found.block))
            total = nest.variable(constant(0, "int32", lanes))
            for part in nest.range(found.block // lanes):
                value = nest.keep(
                    steps(source.load(origin + block * found.block + part * lanes, lanes))
                )
                total.set(total.value - value)
                nest.store(
                    target, at + part * (lanes // 4), words.recast(convert(value, "int8"), "int32")
                )
            nest.store(target, at + found.block // 4, bitcast(scale, "int32"))
            nest.store(
                target,
                at + (found.block // 4 + 1),
                fold_lanes(nest.keep, total.value, compat.tir.Add),
            )


class Tile:
    """Adds to the floats `totals` the products of `weights` and the rounded rows at `starts`."""

    def __init__(
        self,
        weights: Stored,
        rows: Array,
        starts: Sequence[Int],
        totals: Sequence[Sequence[Variable]],
    ) -> None:
        self.nest, self.cpu, self.weights, self.format = (
            weights.nest,
            weights.cpu,
            weights,
            weights.format,
        )
        self.rows, self.starts, self.totals, self.lanes = rows, starts, totals, weights.shape.lanes
        #: ARM multiplies signed bytes only.
        self.lowered = 128 * (self.cpu.dot_bytes == "int8" and self.format.bits == 8)

    def add(self, depth: int, number: Int) -> None:
        """As tile `number` of its panel. Several tiles share the prefetch of the next panel."""
        nest, found, weights, width = self.nest, self.format, self.weights, self.weights.shape.width
        blocks, size, stretch = depth // found.block, found.words(found.block, width), _STRETCH
        stretch = stretch if found.block % stretch == 0 else stretch // 2
        for index in nest.range(blocks):
            block = weights.block(index)
            if len(self.starts) == 1:
                weights.lead(block, size)
            else:
                share = ceil_div(size, LINE_BYTES) * (LINE_BYTES // 4)
                done = minimum((number * blocks + index) * share, blocks * size)
                weights.prefetch(weights.start + done + blocks * size, share)
            places = [start + index * pitch(found, found.block) for start in self.starts]
            sums = self._start(block, places)
            if self.cpu.has_byte_matrices and len(places) % 2 == 0:
                self._by_matrices(sums, block, places)
            else:
                for part in nest.range(found.block // stretch):
                    self._stretch(sums, block, places, part * stretch, stretch)
            scales = weights.floats(block, found.scales)
            for at, own, totals in zip(places, sums, self.totals, strict=True):
                factor = nest.keep(
                    splat(bitcast(self.rows.load(at + found.block // 4), "float32"), self.lanes)
                )
                for each, scale, total in zip(own, scales, totals, strict=True):
                    total.set(
                        fma(convert(each.value, "float32"), nest.keep(scale * factor), total.value)
                    )

    def _start(self, block: Int, places: Sequence[Int]) -> list[list[Variable]]:
        """The sums of a block start with what its zero points take away."""
        nest, found, sums = self.nest, self.format, []
        zeros = self.weights.zeros(block) if found.has_zeros else []
        for at in places:
            less = self.rows.load(at + (found.block // 4 + 1))
            if found.has_zeros:
                values = [(x - like(x, self.lowered)) * splat(less, self.lanes) for x in zeros]
            else:
                value = nest.keep(splat(less, self.lanes))
                values = [nest.keep(value * like(value, found.middle - self.lowered))] * len(
                    self.weights.columns
                )
            sums.append(list(map(nest.variable, values)))
        return sums

    def _stretch(
        self,
        sums: Sequence[Sequence[Variable]],
        block: Int,
        places: Sequence[Int],
        first: Int,
        count: int,
    ) -> None:
        nest, cpu, bits = self.nest, self.cpu, self.format.bits
        # Without a dot product, halves of bytes are multiplied, so that no int16 saturates.
        factors = [] if cpu.dot_bytes else [1, 16][: bits // 4]
        zero = constant(0, "int16", 2 * self.lanes)
        pairs = [[[nest.variable(zero) for _ in row] for row in sums] for _ in factors]
        for row in range(count * bits // 32):
            stored = self.weights.integers(block, quotient(first, 32 // bits) + row)
            for half in range(1 if bits == 8 and cpu.dot_bytes else 2):
                weights = [nest.keep(self._bytes(each, half)) for each in stored]
                word = row if bits == 8 else 2 * row + half
                into = pairs[half % len(pairs)] if pairs else sums
                for at, own in zip(places, into, strict=True):
                    x = nest.keep(self._inputs(at + quotient(first, 4), word))
                    for weight, total in zip(weights, own, strict=True):
                        total.set(self._product(weight, x, total.value))
        for factor, plane in zip(factors, pairs, strict=True):
            for own, parts in zip(sums, plane, strict=True):
                for total, part in zip(own, parts, strict=True):
                    times = words.recast(like(part.value, factor), "int32")
                    total.set(
                        words.dot(
                            cpu, "int16", words.recast(part.value, "int32"), times, total.value
                        )
                    )

    def _by_matrices(
        self, sums: Sequence[Sequence[Variable]], block: Int, places: Sequence[Int]
    ) -> None:
        """A whole block, in squares of two rows by two columns; see `words.Squares`."""
        nest, bits = self.nest, self.format.bits
        squares = words.Squares(nest, sums)
        for part in nest.range(self.format.block // 16):
            stored = [
                self.weights.integers(block, part * (bits // 2) + row) for row in range(bits // 2)
            ]
            rows = [nest.keep(self.rows.load(at + part * 4, 4)) for at in places]
            if bits == 8:
                for half in range(2):
                    columns = words.zipped(nest, *stored[2 * half : 2 * half + 2])
                    squares.add(
                        rows, (2 * half, 2 * half + 1), [self._bytes(x, 0) for x in columns]
                    )
                continue
            columns = words.zipped(nest, *stored)
            for half in range(2):
                squares.add(rows, (half, half + 2), [self._bytes(x, half) for x in columns])
        squares.finish()

    def _bytes(self, word: Expr, half: int) -> Expr:
        if self.format.bits == 8 and self.cpu.dot_bytes:
            return word ^ like(word, 0x80808080 - 2**32) if self.lowered else word
        return (word >> like(word, 4) if half else word) & like(word, 0x0F0F0F0F)

    def _inputs(self, at: Int, word: int) -> Expr:
        """A word of a row, in each lane. ARM multiplies by a lane of a vector."""
        if self.cpu.arch == "x86":
            return splat(self.rows.load(at + word), self.lanes)
        return splat(shuffle([self.rows.load(at + word // 4 * 4, 4)], [word % 4]), self.lanes)

    def _product(self, weight: Expr, x: Expr, total: Expr) -> Expr:
        if self.cpu.dot_bytes:
            operands = (weight, x) if self.cpu.dot_bytes == "uint8" else (x, weight)
            return words.dot(self.cpu, self.cpu.dot_bytes, *operands, total)
        name, given = (
            f"llvm.x86.{_BYTE_PAIRS[lanes_of(x)]}",
            (words.recast(v, "int8") for v in (weight, x)),
        )
        return total + compat.llvm_intrinsic(compat.dtype_of(total), name, *given)
