"""A thread for each line, on a CPU or a GPU."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..builder.nest import Nest
from ..builder.views import Output, View
from ..compat import Expr
from ..scalar import Int, ceil_div, product, unravel
from ..targets.cpu import Cpu

#: Writes one element of the output.
Store = Callable[[Int, Expr], None]


def each_line(
    nest: Nest, machine: Any, inputs: Sequence[View], output: Output, count: Int, bytes_each: Int
) -> Iterator[tuple[Nest, Int, Store]]:
    """Yields the nest of a thread, the number of its line, and how it stores."""
    if isinstance(machine, Cpu):
        for begin, end in machine.share(nest, count, bytes_each):
            for line in nest.range(begin, end):
                yield nest, line, output.store
        return
    for grid in machine.grid(nest, [*inputs, output]):
        for block, thread in grid.blocks(ceil_div(count, grid.threads), grid.threads):
            line = grid.index(block * grid.threads + thread)
            for _ in grid.when(line < count):
                yield grid, line, lambda at, value: grid.write(output, grid.index(at), [value])


def along(nest: Nest, shape: Sequence[Int], axis: int, line: Int) -> Callable[[Int], Int]:
    """The position of each element of one of the lines along `axis`."""
    step = product(shape[axis + 1 :])
    outer, inner = unravel(line, [product(shape[:axis]), step])
    start = nest.keep(outer * shape[axis] * step + inner)
    return lambda at: start + at * step


def line_count(shape: Sequence[Int], axis: int) -> Int:
    """How many lines run along `axis`."""
    return product([*shape[:axis], *shape[axis + 1 :]])
