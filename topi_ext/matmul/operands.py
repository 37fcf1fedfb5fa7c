"""What a product on a CPU is given, and the blocks that its depth is cut into."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..builder.nest import Array, Nest
from ..compat import Expr
from ..scalar import Int, ceil_div, evened, minimum
from ..targets.cpu import Cpu
from .formats import Format
from .panels import Panels

#: A sum's rounding error grows with its length, so a tile cuts a longer one of float32 in parts.
_LONG_SUM = 512

#: Takes the number of a vector within a row, and its value.
Store = Callable[[Int, Expr], None]
#: Yields the runs [first, stop) of a row, each as its offset in the row and its row of weights.
Runs = Callable[[Int, Int], Iterator[tuple[Int, Int]]]


@dataclass(frozen=True)
class Operand:
    """Rows in memory, whose elements meet the rows of a panel.

    Each row is `count` runs of `length` floats or words that lie `step` apart. Runs that cannot be
    counted beforehand have None.
    """

    array: Array
    start: Callable[[Int], Int]
    length: Int
    count: Int | None = 1
    runs: Runs = lambda *_: iter([(0, 0)])
    step: Int = 1


@dataclass(frozen=True)
class Panel:
    """`depth` rows of weights from `start` on, and perhaps a row of biases at `bias`."""

    array: Array
    start: Int
    depth: Int
    shape: Panels
    bias: Int | None = None
    #: Whether the weights after these are wanted next, and may be far away.
    leads: Int = 0
    #: Of integers: where a row of scales lies, with a row of shifts after it. Without these,
    #: the sums stay int32.
    scales: Int | None = None
    #: What the biases of integers, and their scales, are multiplied by.
    factors: tuple[Expr, Expr] | None = None
    #: Whether the weights lie column by column, for dot products. Its vectors then have one lane.
    turned: bool = False
    #: Of a layer's packed weights: how they lie. `array` and `start` then count words.
    format: Format | None = None
    #: How far from it the other panels lie that a lone row meets with it; see `stream`.
    twins: tuple[Int, ...] = ()


@dataclass(frozen=True)
class Finish:
    """What becomes of the sums."""

    #: Gives the store of a row.
    row: Callable[[Int], Store]
    #: Whether a store is so short that it may be emitted for each register.
    short: bool = True
    #: Is applied to several vectors at once, before they are stored.
    ready: Callable[[Sequence[Expr]], Sequence[Expr]] = list
    #: Prefetches what the store of a row will touch.
    prepare: Callable[[Int], None] = lambda _: None
    #: Whether a store also takes the last lanes of a vector alone.
    trims: bool = False


@dataclass(frozen=True)
class Block:
    """Part of the depth: `length` elements from `first` on, of some `runs`."""

    runs: tuple[Int, Int]
    first: Int
    length: Int
    #: Its first row of weights, and about how many it has.
    line: Int
    size: Int

    @classmethod
    def whole(cls, operand: Operand, depth: Int = 0) -> "Block":
        """All of `operand`, in a panel of `depth` rows."""
        return cls((0, operand.count), 0, operand.length, 0, depth)


def blocks(nest: Nest, operand: Operand, limit: int, grain: int = 1) -> Iterator[Block]:
    """Blocks of at most `limit` rows of weights: several short runs, or a piece of a long one."""
    piece = ceil_div(evened(operand.length, limit), grain) * grain
    together = evened(operand.count, max(limit // operand.length, 1))
    for group in nest.range(ceil_div(operand.count, together)):
        runs = group * together, minimum((group + 1) * together, operand.count)
        for part in nest.range(ceil_div(operand.length, piece)):
            first, even = part * piece, operand.length % piece == 0
            length = piece if even else nest.keep(minimum(operand.length - first, piece))
            yield Block(runs, first, length, runs[0] * operand.length + first, piece * together)


def held_rows(cpu: Cpu, shape: Panels) -> int:
    """So many rows of a panel stay in the cache while all tiles read them."""
    return cpu.cache_bytes // (4 * 4 * shape.width)


def part_rows(cpu: Cpu, shape: Panels) -> int:
    """The most products of float32 in one operand that are summed apart from the others."""
    return min(held_rows(cpu, shape), _LONG_SUM)


def finish_rows(
    nest: Nest,
    finish: Finish,
    first: Int,
    count: Int,
    sums: Callable[[Int], Sequence[Expr]],
    in_pairs: bool,
) -> None:
    """Finish `count` rows from `first` on, whose `sums` are counted from 0.

    Narrow rows should come `in_pairs`, so that the long chains of an activation overlap.
    """
    together = 2 if in_pairs else 1
    for step in nest.range(ceil_div(count, together)):
        rows = [step * together, minimum(step * together + 1, count - 1)][:together]
        values = [each for row in rows for each in sums(row)]
        ready = iter(finish.ready(values))
        for row in rows:
            store = finish.row(first + row)
            for vector in range(len(values) // together):
                store(vector, next(ready))
