"""How a panel of weights lies in memory, and how a vector of it widens to float32.

A panel is made of 32-bit words. Floats lie row by row. Integers lie block by block: a row of
scales, perhaps one of zero points, and then rows of words, each of which holds some depths of one
column. Byte i of a word has depth i; of 4-bit weights, its upper half has depth 4 + i.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ..builder.nest import Array, Nest
from ..compat import Expr, tir
from ..scalar import Int, Keep, as_expr, quotient, remainder
from ..targets.cpu import LINE_BYTES, Cpu
from ..vectors import bitcast, convert, like
from .panels import Panels
from .words import recast

_BITS = {"float32": 32, "float16": 16, "bfloat16": 16, "uint8": 8, "uint4": 4}
#: A stream of weights is prefetched so many words ahead.
_LEAD = 1024
_UNROLL = 4


class Format(NamedTuple):
    """It is stored in modules as a plain tuple, so new fields go last and have defaults.

    Attributes
    ----------
    dtype : Of a weight: float32, float16, bfloat16, uint8 or uint4.
    block : How many integers of a column share a scale and a zero point. A multiple of 16.
    scales : The dtype of those scales.
    has_zeros : Whether zero points are stored. Otherwise each is the middle of the range.
    rounded : If not 0, the other operand is rounded to int8, in blocks of so many; see `rounded`.
    """

    dtype: str = "float32"
    block: int = 0
    scales: str = "float32"
    has_zeros: bool = False
    rounded: int = 0

    @property
    def bits(self) -> int:
        """Of one weight."""
        return _BITS[self.dtype]

    @property
    def middle(self) -> int:
        """The zero point, unless others are stored."""
        return 1 << (self.bits - 1)

    def header(self, width: int) -> int:
        """The words of a block that come before its integers."""
        return width * (_BITS[self.scales] + 8 * self.has_zeros) // 32

    def words(self, depth: Int, width: int) -> Int:
        """How many a panel has above a `depth`, which ends a block."""
        if not self.block:
            return depth * (width * self.bits // 32)
        return quotient(depth, self.block) * (
            self.header(width) + self.block * width * self.bits // 32
        )

    def pack(
        self, shape: Panels, weight: np.ndarray, scales: np.ndarray | None, zeros: np.ndarray | None
    ) -> np.ndarray:
        """[depth, columns] as words [panels, words]. The others are [blocks, columns]."""
        if scales is None:
            return _as_words(shape.pack(_narrowed(weight, self.dtype)), 1)
        columns = np.ascontiguousarray(weight.T).view("<u4")
        if self.bits == 4:
            columns = columns[:, ::2] | columns[:, 1::2] << 4
        parts = [_narrowed(scales, self.scales), columns.T.reshape(len(scales), -1, len(columns))]
        if self.has_zeros and zeros is not None:
            parts.insert(1, zeros)
        return _as_words(np.concatenate([_as_words(shape.pack(x), 2) for x in parts], 2), 1)

    def element(self, word: Callable[[Int], Expr], width: int, depth: Int, column: Int) -> Expr:
        """One weight, given the `word` at each place of its panel."""

        def field(first: Int, index: Int, bits: int) -> Expr:
            value = bitcast(word(first + quotient(index, 32 // bits)), "uint32")
            shift = as_expr(remainder(index, 32 // bits) * bits, "uint32")
            return value if bits == 32 else (value >> shift) & like(value, 2**bits - 1)

        def real(first: Int, index: Int, dtype: str) -> Expr:
            bits = _BITS[dtype]
            return _widened(convert(field(first, index, bits), f"uint{bits}"), dtype)

        if not self.block:
            return real(0, depth * width + column, self.dtype)
        start, each, inner = self.words(depth, width), 32 // self.bits, remainder(depth, self.block)
        first = start + self.header(width) + quotient(inner, each) * width + column
        place = remainder(inner, 4) * (each // 4) + quotient(remainder(inner, each), 4)
        steps, zero = convert(field(first, place, self.bits), "int32"), self.middle
        if self.has_zeros:
            zero = convert(field(start + width * _BITS[self.scales] // 32, column, 8), "int32")
        return convert(steps - zero, "float32") * real(start, column, self.scales)


FLOATS = Format()


def _narrowed(values: np.ndarray, dtype: str) -> np.ndarray:
    return values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype, copy=False)


def to_bfloat16(values: np.ndarray) -> np.ndarray:
    """The bits of the nearest bfloat16."""
    return _narrowed(values, "bfloat16").view("uint16")


def _as_words(values: np.ndarray, axes: int) -> np.ndarray:
    return np.ascontiguousarray(values).reshape(*values.shape[:axes], -1).view("float32")


def narrowest(cpu: Cpu, values: np.ndarray) -> str:
    """The narrowest dtype that `cpu` widens quickly, and that holds all `values` exactly."""
    rows = np.atleast_2d(values).astype("float32", copy=False)
    if not any((each.view("uint32") & 0xFFFF).any() for each in (rows[..., :1, :], rows)):
        return "bfloat16"
    with np.errstate(all="ignore"):
        fits = (np.array_equal(x.astype("float16"), x) for x in (rows[..., :1, :], rows))
        return "float16" if cpu.widens_float16 and all(fits) else "float32"


def _widened(bits: Expr, dtype: str) -> Expr:
    if dtype == "bfloat16":
        wide = convert(bits, "uint32")
        return bitcast(wide << like(wide, 16), "float32")
    return convert(bitcast(bits, dtype), "float32")


def field_less(keep: Keep, word: Expr, shift: int, bits: int, zero: Expr) -> Expr:
    """A field of `word`, less a float. With an exponent above it, it needs no conversion."""
    if shift >= 16:
        word, shift = word >> like(word, 16), shift - 16
    mask, exponent = (2**bits - 1) << shift, (150 - shift) << 23
    real = keep(bitcast(word & like(word, mask) | like(word, exponent), "float32"))
    return keep(real - keep(zero + like(zero, 2.0 ** (23 - shift))))


class Stored:
    """A panel in memory, from word `start` on. Its rows go on in any `twins`, so much further."""

    def __init__(
        self,
        nest: Nest,
        cpu: Cpu,
        array: Array,
        start: Int,
        shape: Panels,
        of: Format,
        twins: Sequence[Int] = (),
    ) -> None:
        self.nest, self.cpu, self.array, self.start = nest, cpu, array, start
        self.shape, self.format, self.distances = shape, of, (0, *twins)
        #: For each vector of a row, the distance of its panel and its column in that.
        self.columns = [
            (x, at) for x in self.distances for at in range(0, shape.width, shape.lanes)
        ]

    def _fields(self, at: Int, bits: int) -> Iterator[Expr]:
        for distance, column in self.columns:
            first = at + distance + column * bits // 32
            value = self.array.load(first, self.shape.lanes * bits // 32)
            yield value if bits == 32 else recast(value, f"uint{bits}")

    def floats(self, at: Int, dtype: str) -> list[Expr]:
        """The vectors of a row of floats, at a word of the array."""
        return [self.nest.keep(_widened(each, dtype)) for each in self._fields(at, _BITS[dtype])]

    def block(self, number: Int) -> Int:
        """The word of the array at which a block starts, with its scales."""
        return self.nest.keep(
            self.start + number * self.format.words(self.format.block, self.shape.width)
        )

    def zeros(self, block: Int) -> list[Expr]:
        """The stored zero points of the `block` at a word, as int32."""
        at = block + self.shape.width * _BITS[self.format.scales] // 32
        return [self.nest.keep(convert(each, "int32")) for each in self._fields(at, 8)]

    def integers(self, block: Int, row: Int) -> list[Expr]:
        """A row of its words, as int32."""
        at = block + self.format.header(self.shape.width) + row * self.shape.width
        return [self.nest.keep(bitcast(each, "int32")) for each in self._fields(at, 32)]

    def prefetch(self, at: Int, words: int) -> None:
        """So many `words` from word `at` on."""
        for line in range(0, words, LINE_BYTES // 4):
            self.cpu.prefetch(self.nest, self.array, at + line, level=2)

    def lead(self, at: Int, words: int) -> None:
        """Prefetch for streams that take as many.

        That would slow a core that follows them by itself, unless blocks keep it busy.
        """
        if len(self.distances) == 1 or self.format.block or not self.cpu.core.follows_walks:
            for distance in self.distances:
                self.prefetch(at + distance + _LEAD, words)

    def rows(self, first: Int, count: Int) -> Iterator[tuple[Int, int, Sequence[Expr]]]:
        """Loops over some rows. Yields a depth, a small number to add, and that row's vectors."""
        nest, found, width = self.nest, self.format, self.shape.width
        if not found.block:
            pitch = found.words(1, width)
            for depth, together in nest.cover(count, _UNROLL):
                at = nest.keep(self.start + (first + depth) * pitch)
                self.lead(at, together * pitch)
                for row in range(together):
                    yield first + depth, row, self.floats(at + row * pitch, found.dtype)
            return
        each = 32 // found.bits
        for number in nest.range(
            quotient(first, found.block), quotient(first + count, found.block)
        ):
            block = self.block(number)
            self.lead(block, found.header(width))
            scales = self.floats(block, found.scales)
            zeros = [like(x, found.middle) for x in scales]
            if found.has_zeros:
                zeros = [nest.keep(convert(x, "float32")) for x in self.zeros(block)]
            for row in nest.range(found.block // each):
                self.lead(block + found.header(width) + row * width, width)
                words = self.integers(block, row)
                for depth in range(each):
                    shift = depth % 4 * 8 + depth // 4 * 4
                    steps = (
                        field_less(nest.keep, x, shift, found.bits, zero)
                        for x, zero in zip(words, zeros, strict=True)
                    )
                    weights = [
                        nest.keep(tir.Mul(*pair)) for pair in zip(steps, scales, strict=True)
                    ]
                    yield number * found.block + row * each, depth, weights
