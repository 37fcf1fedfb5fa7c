"""Host code that computes extents and checks conditions. Its results go to the VM's shape heap."""

import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence

from relay_ops import kernel
from relay_ops.graph import extents, nodes
from relay_ops.graph.extents import Atom
from relay_ops.graph.nodes import Node
from relay_ops.infer_shape import MAX_ELEMENTS, TOO_LARGE
from relay_ops.op import registered_ops
from topi_ext import compat
from topi_ext.builder.checks import Message
from topi_ext.builder.nest import Array, Nest
from topi_ext.compat import Buffer, PrimFunc, tir
from topi_ext.scalar import Int, all_of, as_expr, known, maximum, minimum, wide
from topi_ext.workarounds import comparisons

#: Apple's processors pass the arguments of `snprintf` in a way that TIR cannot say.
_CAN_FORMAT = sys.platform != "darwin"
#: Emits code, given the nest, the heap, and a function that spells an extent.
_Action = Callable[[Nest, Array, Callable[[Int], Int]], None]


class ShapeFunction:
    """It takes the heap, and then each tensor that it reads. It gains actions until it is emitted.

    `slots` says where in the heap each symbol lies.
    """

    def __init__(self, slots: Mapping[Atom, int]) -> None:
        self._slots = slots
        self._buffers: list[Buffer] = []
        self.actions: list[_Action] = []

    def compute(self, extent: Int, slot: int) -> None:
        """Write `extent` to a slot."""
        self.actions.append(
            lambda nest, heap, spell: nest.store(heap, slot, as_expr(spell(extent)))
        )

    def round_up(self, size: Int, slot: int) -> None:
        """Write the least power of two that is no less than `size` to a slot."""

        def action(nest: Nest, heap: Array, spell: Callable[[Int], Int]) -> None:
            bits = nest.variable(as_expr(maximum(spell(size) - 1, 0)))
            for shift in (1, 2, 4, 8, 16, 32):
                bits.set(bits.value | bits.value >> as_expr(shift))
            nest.store(heap, slot, bits.value + 1)

        self.actions.append(action)

    def require(self, condition: Int, message: str, where: str = "") -> None:
        """Raise `message`, and then `where`, unless `condition` is true. Extents are filled in."""
        found = message if isinstance(message, Message) else Message.of([message])
        told = all(isinstance(each, extents.Extent) for each in found.unknowns)
        fits = len(found.pieces) - 1 == len(found.unknowns) <= compat.MOST_NUMBERS

        def action(nest: Nest, _: Array, spell: Callable[[Int], Int]) -> None:
            if not (found.unknowns and told and fits and _CAN_FORMAT):
                nest.require(spell(condition) > 0, message + where)
                return
            numbers = [as_expr(spell(each)) for each in found.unknowns]
            for __ in nest.when(spell(condition) <= 0):
                nest.emit(compat.failure([*found.pieces[:-1], found.pieces[-1] + where], numbers))

        self.actions.append(action)

    def limit(self, shape: Sequence[Int], label: str) -> None:
        """Raise unless a tensor can have `shape`."""

        def action(nest: Nest, _: Array, spell: Callable[[Int], Int]) -> None:
            sizes, count = [nest.keep(spell(each)) for each in shape], 1
            for size in sizes:  # saturating, so that the product cannot wrap back into range
                count = nest.keep(minimum(count * minimum(size, 2**31), 2**31))
            what = f"{label}: a tensor of shape {extents.shown(shape)}"
            nest.require(all_of(*(n >= 0 for n in sizes)), f"{what} has a negative extent")
            nest.require(
                all_of(*(n <= MAX_ELEMENTS for n in (count, *sizes))), f"{what} {TOO_LARGE}"
            )

        self.actions.append(action)

    def read(self, symbol: Atom) -> None:
        """Write the element of a tensor that `symbol` stands for to its slot."""
        buffer = self._buffer(symbol.origin)

        def action(nest: Nest, heap: Array, _: Callable[[Int], Int]) -> None:
            values = nest.flatten(buffer, math.prod(symbol.origin.shape), symbol.origin.dtype)
            nest.store(heap, self._slots[symbol], wide(values.load(symbol.element)))

        self.actions.append(action)

    def run_rule(self, node: Node, symbols: Sequence[Atom]) -> None:
        """Run the shape rule of an op that reads its inputs, and write the `symbols` it tells."""
        op = registered_ops()[node.op]
        slots = op.slots(len(node.inputs), node.attributes)
        pairs = zip(node.inputs, slots, strict=True)
        given = [self._buffer(each) if slot.reads_values else each for each, slot in pairs]

        def action(nest: Nest, heap: Array, spell: Callable[[Int], Int]) -> None:
            inputs = [list(map(spell, x.shape)) if isinstance(x, Node) else x for x in given]
            axes = nodes.axes_of(kernel.run_rule(nest, op, inputs, node.attributes))
            for each in symbols:
                nest.store(heap, self._slots[each], as_expr(axes[each.axis or 0]))

        self.actions.append(action)

    def _buffer(self, node: Node) -> Buffer:
        shape = [as_expr(n) if known(n) else tir.Var("n", "int64") for n in node.shape]
        self._buffers.append(compat.declare(shape, node.dtype, "values", aligned=False))
        return self._buffers[-1]

    def emit(self) -> PrimFunc:
        """The function."""
        nest, size = Nest(), tir.Var("slots", "int64")
        buffer = compat.declare([size], "int64", "heap")
        heap = nest.flatten(buffer, size, "int64")
        load = functools.cache(lambda symbol: nest.keep(heap.load(self._slots[symbol])))
        spell = extents.speller(load, nest.keep)
        for action in self.actions:
            action(nest, heap, spell)
        return compat.prim_func([buffer, *self._buffers], comparisons.protect(nest.finish()))
