"""A `Nest` that launches GPU kernels.

Arithmetic is scalar, as it is on the hardware, so a vector here is a list of expressions. TIR
vectors serve only to move memory: TVM prints invalid CUDA for arithmetic on the wider ones.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .. import compat
from ..builder.nest import Array, Nest
from ..builder.views import Output, View
from ..compat import Analyzer, Expr, Stmt, tir
from ..scalar import Bool, Int, as_expr, ceil_div, fold, known, minimum, product, unravel
from ..vectors import bitcast, bits_of, constant, convert, element_of

WARP = 32
#: The widest load or store of one thread.
VECTOR_BYTES = 16


def alignment(most: int, *values: Int) -> int:
    """The largest power of two up to `most`, itself one, that provably divides all `values`."""
    bits = most
    for value in map(fold, values):
        if known(value):
            bits |= value
        else:
            residues = Analyzer().modular_set(value)
            bits |= int(residues.coeff) | int(residues.base)
    return bits & -bits


def in_vector(dtype: str) -> int:
    """How many elements of `dtype` the widest access has."""
    return VECTOR_BYTES * 8 // bits_of(dtype)


def widest(dtype: str) -> int:
    """How many elements of `dtype` one instruction can move as that dtype."""
    # TVM converts bfloat16 as it loads, and prints no valid CUDA for that on eight lanes.
    return 4 if dtype == "bfloat16" else in_vector(dtype)


def reduced_lanes(dtype: str) -> int:
    """How many elements a thread reduces side by side: each takes a register or two."""
    return min(widest(dtype), 8)


def _roundable(value: Expr) -> Expr:
    """A bfloat16 that is still held as float32, with no low bits if it is NaN.

    A GPU's NaN has every fraction bit set, which TVM's rounding would carry over into -0.
    """
    wide = convert(value, "float32")
    short = bitcast(bitcast(wide, "uint32") & constant(0xFFFF0000, "uint32"), "float32")
    return tir.Select(tir.isnan(wide), short, wide)


@dataclass(frozen=True)
class _Slot(Array):
    """Stands in for an array, and sends any store to one lane of `registers`."""

    registers: Array
    lane: int

    def store_statement(self, index: Int, value: Expr) -> Stmt:
        return self.registers.store_statement(self.lane, value)


class Grid(Nest):
    """Builds the launches of one schedule, as a statement for the function that `host` builds."""

    def __init__(self, host: Nest, index_type: str, threads: int, capability: int = 0) -> None:
        super().__init__(index_type)
        self._has_bfloat16 = host._has_bfloat16
        #: The size of a block, unless a kernel has a reason for another.
        self.threads = threads
        #: Whether the GPU has the instructions of `ptx`.
        self.has_tensor_cores = capability >= 80
        self._defined: set[str] = set()

    def keep(self, value: Expr) -> Expr:
        """As for any `Nest`, but a constant keeps its type: here it may be a lane of data."""
        return value if isinstance(value, tir.IntImm) else super().keep(value)

    def index(self, value: Int) -> Int:
        """`value`, kept in the type that positions have."""
        value = fold(value)
        return value if known(value) else self.keep(as_expr(value, self.index_type))

    def coordinates(self, position: Int, shape: Sequence[Int]) -> list[Int]:
        """`unravel`, with each index kept."""
        return [self.index(at) for at in unravel(position, shape)]

    def blocks(self, count: Int, threads: int) -> Iterator[tuple[Int, Int]]:
        """A kernel of `count` blocks, or none if that is 0; yields (block, thread)."""
        self._defined = set()
        for _ in self.when(count > 0):
            for block, thread in self.launch(blockIdx_x=count, threadIdx_x=threads):
                yield as_expr(block, self.index_type), thread

    def tiles(self, shape: Sequence[Int], threads: int) -> Iterator[tuple[list[Int], Int]]:
        """A kernel with a block for each index of `shape`; yields (index, thread).

        Blocks are counted in 32 bits, and a division of 64 would be a call.
        """
        for block, thread in self.blocks(product(shape), threads):
            rest, index = self.int32(block), []
            for extent in reversed(shape[1:]):
                extent = fold(extent) if known(fold(extent)) else self.int32(extent)
                index.append(self.index(tir.truncmod(rest, extent)))
                rest = self.int32(tir.truncdiv(rest, extent))
            yield [self.index(rest), *reversed(index)], thread

    def items(self, count: Int, unroll: int = 1) -> Iterator[list[Int]]:
        """A kernel over [0, count); yields the `unroll` items of a thread.

        Spare threads repeat the last item. With no branch in the way, all loads of a thread are
        in flight at once; the body must not mind running twice.
        """
        count = fold(count)
        threads = self.threads
        if known(count):
            threads = min(threads, ceil_div(max(count, 1), WARP) * WARP)
            unroll = min(unroll, ceil_div(max(count, 1), threads))
        exact = known(count) and count % (threads * unroll) == 0
        for block, thread in self.blocks(ceil_div(count, threads * unroll), threads):
            items = [(block * unroll + i) * threads + thread for i in range(unroll)]
            yield [self.index(item if exact else minimum(item, count - 1)) for item in items]

    def stride(self, count: Int, first: Int, step: int) -> Iterator[Int]:
        """A loop over first, first + step, ... below `count`."""
        exact = known(count) and count % step == 0
        for turn in self.range(ceil_div(count, step)):
            item = self.index(turn * step + first)
            for _ in self.when(exact or item < count):
                yield item

    def define(self, name: str, source: str) -> None:
        """Put the C++ that defines `name` in front of the kernel being built."""
        if name in self._defined:
            return
        self._defined.add(name)
        text = compat.string(f"#ifndef HAS_{name}\n#define HAS_{name}\n{source}\n#endif\n")
        self._threads[-1].declarations.append(
            lambda body: tir.AttrStmt(constant(0, "int32"), "pragma_import_c", text, body)
        )

    def barrier(self) -> None:
        """Wait for the whole block."""
        self.emit(compat.barrier())

    def shared(self, size: int, dtype: str) -> View:
        """Memory that the threads of a block have in common."""
        return View(self.allocate(size, dtype, "shared", "tile"), (size,), dtype)

    def workspace(self, size: Int, dtype: str) -> Iterator[View]:
        """Device memory that carries values from one of the body's kernels to the next."""
        buffer, scope = compat.workspace(as_expr(size), dtype, "workspace")
        self._blocks.append([])
        yield View(Array(buffer, dtype, self.index_type), (size,), dtype)
        body = compat.sequence(self._blocks.pop())
        self.emit(scope(body))

    def shuffle(self, kind: str, value: Expr, distance: int) -> Expr:
        """`value` of another lane: `kind` is xor or up. The whole warp must take part."""
        everyone = constant(2**WARP - 1, "uint32")
        name = f"__shfl_{kind}_sync"
        return self.keep(tir.call_extern(element_of(value), name, everyone, value, distance))

    def choose(self, condition: Bool, values: Sequence[Expr], other: Expr) -> list[Expr]:
        """`values` if `condition` holds, else `other` in the place of each."""
        condition = fold(condition)
        if known(condition):
            return list(values) if condition else [other] * len(values)
        return [self.keep(tir.Select(condition, value, other)) for value in values]

    def read(self, view: View, position: Int, lanes: int = 1) -> list[Expr]:
        """`lanes` elements from `position` on, which must be a multiple of that power of two."""
        array = self._narrowed(view.array)
        if lanes == 1:
            return [self.variable(array.load(position)).value]
        registers = self.staging(lanes, array.dtype)
        for lane, at, width in self._vectors(array, position, lanes):
            self.store(registers, lane, array.load(at, width))
        return [registers.load(lane) for lane in range(lanes)]

    def write(self, target: Output | View, position: Int, values: Sequence[Expr]) -> None:
        """The inverse of `read`. An output's epilogue is applied lane by lane."""
        output = target if isinstance(target, Output) else Output(self, target, target.dtype)
        array = self._narrowed(output.view.array)
        registers = self.staging(len(values), array.dtype)
        position = self.index(position)
        for lane, value in enumerate(values):
            slot = _Slot(array.buffer, array.dtype, self.index_type, registers, lane)
            view = dataclasses.replace(output.view, array=slot)
            redirected = dataclasses.replace(output, nest=self, view=view)
            redirected.store(position + lane, value)
            if array.dtype == "bfloat16":
                self.store(registers, lane, _roundable(registers.load(lane)))
        for lane, at, width in self._vectors(array, position, len(values)):
            self.store(array, at, registers.load(lane, width))

    def _narrowed(self, array: Array) -> Array:
        return dataclasses.replace(array, index_type=self.index_type)

    def _vectors(self, array: Array, position: Int, lanes: int) -> list[tuple[int, Int, int]]:
        """(first lane, position, lanes) of each instruction that moves a vector."""
        width = min(lanes, widest(array.dtype))
        if alignment(width, position) < width:  # TVM loads a vector only if it sees the factor
            position = (position >> (width.bit_length() - 1)) * width
        return [(lane, position + lane, width) for lane in range(0, lanes, width)]
