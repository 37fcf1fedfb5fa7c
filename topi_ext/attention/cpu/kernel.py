"""What panels of queries and lone ones share: where a head lies, and what its mask hides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...builder.nest import Nest
from ...builder.views import Output, View
from ...compat import Expr, tir
from ...matmul.compute import broadcast
from ...scalar import (
    Bool,
    Int,
    quotient,
    ravel,
)
from ...targets.cpu import Cpu
from ...vectors import constant, convert, fitting_lanes, fold_lanes, like
from ..compute import with_term
from ..geometry import Heads, layouts


@dataclass(frozen=True)
class Span:
    """One item of a batch, or one ragged sequence: its first row and number of queries and keys."""

    item: Int
    queries: tuple[Int, Int]
    keys: tuple[Int, Int]
    #: 1 or 0, once `Kernel.is_finite` has looked at the current head.
    finite: Any = None


class Kernel:
    """The tensors of an attention, and how its queries are taken."""

    def __init__(
        self,
        nest: Nest,
        cpu: Cpu,
        views: Sequence[View],
        mask: View | None,
        output: Output,
        heads: Heads,
        block: int,
    ) -> None:
        self.nest, self.cpu, self.views, self.mask = nest, cpu, views, mask
        self.output, self.heads, self.block = output.within(len(output.shape) - 1), heads, block
        self.places = layouts([*(each.shape for each in views), output.shape], heads)
        self.lanes, self.vectors = cpu.lanes("float32"), 4 if cpu.registers > 16 else 2
        self.width = self.lanes * self.vectors
        #: Of one key, for a whole panel.
        self.cycles = (heads.size + heads.value_size + 24) * self.vectors // 2
        #: So many queries are taken one by one.
        self.few = self.lanes // 4 * (heads.size % 4 == 0 and heads.size >= self.lanes)

    def origin(self, sequence: Span, head: Int, which: int, row: Int) -> Int:
        """The position of a row of the query (0), key (1), value (2) or result (3)."""
        shared = which in (1, 2)
        head = quotient(head, self.heads.heads // self.heads.key_heads) if shared else head
        first = (sequence.keys if shared else sequence.queries)[0]
        return self.nest.keep(self.places[which].origin(sequence.item, head, first + row))

    def term(self, sequence: Span, head: Int, query: Int, key: Int, lanes: int) -> Expr:
        """What the mask adds to a query's scores from `key` on."""
        mask = self.mask
        assert mask is not None
        index = broadcast([sequence.item, head, query, 0], mask.shape)
        value = mask.load(ravel(index, mask.shape) + sequence.keys[0] + key, lanes)
        if mask.dtype != "bool":
            return value
        kept, hidden = (constant(each, "float32", lanes) for each in (0, -math.inf))
        return tir.Select(tir.NE(value, like(value, 0)), kept, hidden)

    def masked(self, score: Expr, term: Expr) -> Expr:
        """`score` under a `term`. A mask of bool hides a NaN too."""
        if self.mask is None or self.mask.dtype != "bool":
            return with_term(self.heads, score, term)
        return tir.Select(term > like(term, -math.inf), score, like(term, -math.inf))

    def is_finite(self, sequence: Span, head: Int) -> Bool:
        """Whether no hidden row of a head has a NaN or inf that would show through the mask."""
        nest = self.nest
        for _ in nest.when(sequence.finite.value < 0):
            total = nest.variable(constant(0, "float32"))
            for which in (2,) if self.mask and self.mask.dtype == "bool" else (1, 2):
                view, origin = self.views[which], self.origin(sequence, head, which, 0)
                size = self.places[which].size
                lanes = fitting_lanes(self.lanes, size)
                sums = nest.variable(constant(0, "float32", lanes))
                for row in nest.range(sequence.keys[1]):
                    starts = (min(at, size - lanes) for at in range(0, size, lanes))
                    first = origin + row * view.shape[-1]
                    parts = [convert(view.load(first + at, lanes), "float32") for at in starts]
                    sums.set(sums.value + sum(parts[1:], parts[0]))
                total.set(total.value + fold_lanes(nest.keep, sums.value, tir.Add))
            sequence.finite.set(
                convert(tir.abs(total.value) < like(total.value, math.inf), "int32")
            )
        return sequence.finite.value > 0
