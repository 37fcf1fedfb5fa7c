"""A builder for TIR loop nests that reads like the Python loops it stands for.

Each construct is a generator: the body of ``for i in nest.range(n)`` is emitted once, not at all
if the range is known to be empty, and once per piece by `sweep`.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass, field

from .. import compat
from ..compat import Buffer, Expr, Scope, Stmt, tir
from ..scalar import (
    Bool,
    Int,
    as_expr,
    ceil_div,
    fold,
    known,
    maximum,
    minimum,
    quotient,
    remainder,
)
from ..vectors import (
    bits_of,
    constant,
    convert,
    element_of,
    fitting_lanes,
    lanes_of,
    ramp,
    vector_type,
)

# TIR has no mutable scalars. Variables are elements of small arrays, which LLVM and nvcc turn
# into registers. TVM puts an array on the stack only if it is smaller than 1 KiB.
_BANK_BYTES = 512

_methods: contextvars.ContextVar[tuple[list[str], ...]] = contextvars.ContextVar(
    "methods", default=()
)


@contextlib.contextmanager
def methods() -> Iterator[list[str]]:
    """Gather the name of each method that a schedule chooses in the block; see `Nest.method`."""
    chosen: list[str] = []
    token = _methods.set((*_methods.get(), chosen))
    try:
        yield chosen
    finally:
        _methods.reset(token)


def held_as(dtype: str) -> str:
    """TVM emulates bfloat16, and its passes fail on a local array of it, or fill that wrongly."""
    return "float32" if dtype == "bfloat16" else dtype


@dataclass(frozen=True)
class Array:
    """Elements in a row, in memory."""

    buffer: Buffer
    dtype: str
    index_type: str

    def load(self, index: Int, lanes: int = 1) -> Expr:
        """`lanes` elements from `index` on."""
        at = ramp(as_expr(index, self.index_type), lanes)
        return convert(tir.BufferLoad(self.buffer, [at]), self.dtype)

    def store_statement(self, index: Int, value: Expr) -> Stmt:
        """The statement that writes the lanes of `value` from `index` on."""
        at = ramp(as_expr(index, self.index_type), lanes_of(value))
        return tir.BufferStore(self.buffer, convert(value, str(self.buffer.dtype)), [at])


@dataclass(frozen=True)
class Variable:
    """A mutable value in a register."""

    nest: "Nest"
    buffer: Buffer
    slot: Expr
    value: Expr

    def set(self, value: Expr) -> None:
        """Assign `value`."""
        held = convert(value, held_as(element_of(value)))
        self.nest.emit(tir.BufferStore(self.buffer, held, [self.slot]))


@dataclass
class _Thread:
    """What one thread of execution owns."""

    scope: str
    declarations: list[Scope] = field(default_factory=list)
    banks: dict[str, tuple[Buffer, int]] = field(default_factory=dict)


class Nest:
    """Builds one function body."""

    def __init__(self, index_type: str = "int64") -> None:
        self.index_type = index_type
        self._blocks: list[list[Stmt]] = [[]]
        self._threads = [_Thread("global")]
        self._has_bfloat16 = False
        #: By name, functions in LLVM's text that the body calls. They are inlined.
        self.imports: dict[str, str] = {}

    def finish(self) -> Stmt:
        """The statement built."""
        body = self._declared(self._threads.pop(), self._blocks.pop())
        for text in self.imports.values():
            body = tir.AttrStmt(
                constant(0, "int32"), "pragma_import_llvm", compat.string(text), body
            )
        return body

    def emit(self, statement: Stmt) -> None:
        """Append a statement."""
        self._blocks[-1].append(statement)

    def method(self, name: str) -> None:
        """Say which of its methods the schedule has chosen, for profiles and tests."""
        for chosen in _methods.get():
            chosen.append(name)

    def store(self, array: Array, index: Int, value: Expr) -> None:
        """Write the lanes of `value` to `array` from `index` on."""
        held = str(array.buffer.dtype)
        if self._has_bfloat16 and lanes_of(value) > 1 and held != "bfloat16":
            # TVM's bfloat16 passes fail on any other vector store whose value they rewrite.
            value = self.variable(convert(value, held)).value
        self.emit(array.store_statement(index, value))

    def require(self, condition: Bool, message: str) -> None:
        """Raise `message` at run time unless `condition` holds. For host code only."""
        condition = fold(condition)
        if not known(condition) or not condition:
            self.emit(compat.assertion(as_expr(condition, "bool"), message))

    def variable(self, value: Expr) -> Variable:
        """A new variable that holds `value`."""
        element, lanes, thread = element_of(value), lanes_of(value), self._threads[-1]
        dtype = vector_type(held_as(element), lanes)
        capacity = max(_BANK_BYTES * 8 // (bits_of(dtype) * lanes), 1)
        bank, used = thread.banks.get(dtype, (None, capacity))
        if used == capacity:
            bank, used = self.allocate(capacity, dtype, thread.scope, "reg").buffer, 0
        thread.banks[dtype] = bank, used + 1
        slot = constant(used, "int32")
        variable = Variable(
            self, bank, slot, convert(tir.BufferLoad(bank, [slot]), element_of(value))
        )
        variable.set(value)
        return variable

    def keep(self, value: Expr) -> Expr:
        """`value`, computed here once and cheap to use again."""
        value = fold(value)
        return value if known(value) else self.variable(value).value

    def int32(self, value: Int) -> Expr:
        """An integer, kept as an int32 expression for use in the lanes of a vector."""
        return as_expr(self.keep(as_expr(value, "int32")), "int32")

    def allocate(self, size: Int, dtype: str, scope: str, name: str) -> Array:
        """Memory that lives as long as the current thread. `size` may depend on shapes only."""
        buffer, declaration = compat.allocate(size, held_as(dtype), name, scope)
        self._threads[-1].declarations.append(declaration)
        return Array(buffer, dtype, self.index_type)

    def scratch(self, size: Int, dtype: str, name: str = "scratch") -> Array:
        """Memory private to the current thread. TVM never overlays it with other arrays."""
        return self.allocate(size, dtype, "local", name)

    def staging(self, lanes: int, dtype: str) -> Array:
        """Room for one vector whose lanes are wanted one by one."""
        return self.allocate(lanes, dtype, self._threads[-1].scope, "lanes")

    def flatten(self, buffer: Buffer, size: Int, dtype: str) -> Array:
        """An argument of the function, as elements of `dtype` in a row."""
        self._has_bfloat16 |= dtype == "bfloat16"
        flat, declaration = compat.flatten(buffer, size, dtype)
        self._threads[0].declarations.append(declaration)
        return Array(flat, dtype, self.index_type)

    def range(self, start: Int, stop: Int | None = None, kind: str = "SERIAL") -> Iterator[Int]:
        """A loop, of a `ForKind`, over [start, stop) or [0, start)."""
        start, stop = (0, start) if stop is None else (fold(start), stop)
        count = fold(stop - start)
        if known(count) and count <= 1:
            yield from [start] * count
            return
        index = tir.Var("i", self.index_type)
        own_thread = kind == "PARALLEL"
        if own_thread:
            self._threads.append(_Thread("global"))
        self._blocks.append([])
        yield index + start
        block = self._blocks.pop()
        body = self._declared(self._threads.pop(), block) if own_thread else compat.sequence(block)
        zero, extent = constant(0, self.index_type), as_expr(count, self.index_type)
        self.emit(tir.For(index, zero, extent, getattr(tir.ForKind, kind), body))

    def repeat_while(self, condition: Expr) -> Iterator[None]:
        """A loop that runs while `condition` holds."""
        self._blocks.append([])
        yield
        self.emit(tir.While(condition, compat.sequence(self._blocks.pop())))

    def when(self, condition: Bool) -> Iterator[None]:
        """Code that runs only if `condition` holds."""
        condition = fold(condition)
        if known(condition):
            yield from [None] * bool(condition)
            return
        self._blocks.append([])
        yield
        body = compat.sequence(self._blocks.pop())
        self.emit(tir.IfThenElse(condition, body, None))

    def branch(self, condition: Bool) -> Iterator[bool]:
        """Yields True for the code where `condition` holds, and False for the rest."""
        condition = fold(condition)
        if known(condition):
            yield bool(condition)
            return
        bodies = []
        for holds in (True, False):
            self._blocks.append([])
            yield holds
            bodies.append(compat.sequence(self._blocks.pop()))
        self.emit(tir.IfThenElse(condition, *bodies))

    def sweep(self, extent: Int, lanes: int) -> Iterator[tuple[Int, int]]:
        """Cover [0, extent) with vectors; yields (position, lanes).

        The last vector overlaps the one before it, so there is no scalar tail; the body must not
        mind running twice on an element.
        """
        extent = fold(extent)
        if known(extent):
            lanes = fitting_lanes(lanes, extent)
            for step in self.range(extent // lanes):
                yield step * lanes, lanes
            if extent % lanes:
                yield extent - lanes, lanes
            return
        for wide_enough in self.branch(extent >= lanes if lanes > 1 else True):
            width = lanes if wide_enough else 1
            for step in self.range(ceil_div(extent, width)):
                yield minimum(step * width, extent - width), width

    def cover(self, extent: Int, lanes: int) -> Iterator[tuple[Int, int]]:
        """Like `sweep`, but each element comes once: the tail is taken in narrower vectors."""
        whole = self.keep(quotient(extent, lanes))
        for step in self.range(whole):
            yield step * lanes, lanes
        width = fitting_lanes(lanes, lanes - 1) if lanes > 1 else 0
        rest = remainder(extent, lanes)
        while width:
            for _ in self.when(remainder(rest, 2 * width) >= width):
                yield whole * lanes + quotient(rest, 2 * width) * 2 * width, width
            width //= 2

    def strips(self, extent: Int, lanes: int, most: int) -> Iterator[tuple[list[Int], int]]:
        """Like `sweep`, with up to `most` vectors at a time; yields (positions, lanes)."""
        extent = fold(extent)
        if known(extent):
            lanes = fitting_lanes(lanes, extent)
            vectors = ceil_div(extent, lanes)
            most = ceil_div(vectors, ceil_div(vectors, most)) if vectors else 1
        for wide_enough in self.branch(extent >= lanes):
            width, count = (lanes, most) if wide_enough else (1, 1)
            exact = width == count == 1 or (known(extent) and extent % (width * count) == 0)
            for step in self.range(ceil_div(extent, width * count)):
                at = [(step * count + i) * width for i in range(count)]
                yield at if exact else [self.keep(minimum(i, extent - width)) for i in at], width

    def rows(self, begin: Int, end: Int, width: Int) -> Iterator[tuple[Int, Int, Int]]:
        """Cover [begin, end) of a table with no division by its `width` for each cell.

        Yields (row, first column, end column).
        """
        for row in self.range(self.keep(quotient(begin, width)), self.keep(ceil_div(end, width))):
            if known(width) and width == 1:
                yield row, 0, 1
            else:
                first, stop = maximum(begin - row * width, 0), minimum(end - row * width, width)
                yield row, self.keep(first), self.keep(stop)

    def launch(self, **extents: Int) -> Iterator[tuple[Expr, ...]]:
        """A GPU kernel; yields one index per keyword, such as ``blockIdx_x=4``."""
        tags = [name.replace("_", ".") for name in extents]
        indices = tuple(tir.Var(tag, "int32") for tag in tags)
        self._threads.append(_Thread("local"))
        self._blocks.append([])
        yield indices
        body = self._declared(self._threads.pop(), self._blocks.pop())
        for tag, index, extent in reversed(list(zip(tags, indices, extents.values(), strict=True))):
            axis = tir.IterVar(None, index, tir.IterVar.ThreadIndex, tag)
            body = tir.AttrStmt(axis, "thread_extent", as_expr(extent, "int32"), body)
        self.emit(body)

    @staticmethod
    def _declared(thread: _Thread, block: list[Stmt]) -> Stmt:
        # TVM overlays arrays whose uses do not interleave, even of clashing types. Seen from
        # outside this scope, all are in use at once.
        zero = constant(0, "int32")
        body = tir.AttrStmt(zero, "extern_scope", zero, compat.sequence(block))
        for declaration in reversed(thread.declarations):
            body = declaration(body)
        return body
