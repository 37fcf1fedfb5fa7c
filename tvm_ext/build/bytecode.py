"""The host program for Relax's VM, which both TVMs have. No pass of Relax runs.

Symbols and the extents that are computed from them lie in the slots of one int64 array, the
*heap*. A shape function follows each point where a symbol becomes known. It computes what the
steps up to the next such point need, and checks their conditions, once a call.

Those steps keep their tensors in one *arena*, at offsets that the shape function gives. The VM's
pool reuses memory only for a request of the same size, so dynamic sizes are rounded up to powers of
two. Once a call of similar size has been made, no other takes memory from the system.
"""

import collections
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tvm

from relay_ops.graph import extents, nodes
from relay_ops.graph.extents import Atom
from relay_ops.graph.nodes import Node
from relay_ops.graph.rewriting import Graph
from relay_ops.lowering.aliases import Place, overwrites
from relay_ops.lowering.fusion import Group, is_view, steps_of
from relay_ops.op import as_list, registered_ops
from topi_ext import compat
from topi_ext.scalar import Int, known

from ..serving.memory import ALIGNMENT
from . import storage
from .instructions import STATE, Instruction, Instructions, Register
from .kernels import Kernel
from .linking import WEIGHT_FUNCTION
from .program import Program
from .shape_functions import ShapeFunction

#: The codes of ``match_shape``.
_EQUALS, _STORE, _IGNORE, _EQUALS_SLOT = range(4)
_HOST = 1, 0  # DLPack's device type and number


@dataclass(eq=False)
class _Memory:
    """Of `size` bytes, in `register`. It may grow until its `calls` are filled in."""

    shapes: ShapeFunction
    register: Register
    calls: tuple[Instruction, Instruction]
    size: Int = 0


def _needed_symbols(graph: Graph) -> set[Atom]:
    mentioned = [
        [*nodes.axes_of(x.type), *x.attributes.values()] for x in [*graph.inputs, *graph.nodes()]
    ]
    own = extents.symbols_in(extents.within(mentioned))
    return set(own).union(*map(_needed_symbols, graph.subgraphs()))


class Bytecode:
    """The `code` of a function that computes `graph`.

    Its last `held` inputs come in one tuple, and so do as many of its first results.
    """

    def __init__(self, graph: Graph, program: Program, name: str = "main", held: int = 0) -> None:
        names = [each.attributes["name"] for each in graph.inputs]
        self._program, self._needed = program, _needed_symbols(graph)
        self.code = code = Instructions(name, [*names[:-held], "state"] if held else names)
        self._slots: dict[Atom, int] = {}
        self._free_slots = itertools.count()
        #: What has been made on every path to the current instruction, by what it stands for.
        self._made: collections.ChainMap[Any, Any] = collections.ChainMap()
        self._values: dict[Node, Any] = {}
        self._shape_functions: list[tuple[ShapeFunction, Any]] = []
        self._memories: list[_Memory] = []
        self._heap = code.register()
        allocation = code.placeholder()
        given = code.parameters[: len(names) - held]
        for node, register in zip(graph.inputs, given, strict=False):
            what, dtype = f"input {node.attributes['name']}", tvm.DataType(node.dtype)
            code.run("vm.builtin.check_tensor_info", register, node.rank, dtype, what)
        given += [
            code.call("vm.builtin.tuple_getitem", code.parameters[-1], at) for at in range(held)
        ]
        results = self._graph(graph, given, checked=True)
        if held:
            results = [code.call("vm.builtin.make_tuple", *results[:held]), *results[held:]]
        code.give(
            results[0]
            if len(results) == 1 and not held
            else code.call("vm.builtin.make_tuple", *results)
        )
        for memory in self._memories:
            self._allocate(memory)
        allocation.fill(
            "vm.builtin.alloc_shape_heap", STATE, next(self._free_slots) + 1, into=self._heap
        )
        for function, (call, arguments) in self._shape_functions:
            if function.actions:
                kernel = program.kernels.add(Kernel.emitted("shape_func", function.emit, True))
                call.fill(kernel.symbol, self._heap, *arguments)

    def _graph(
        self, graph: Graph, arguments: Sequence[Register], checked: bool = False
    ) -> list[Register]:
        self._made = self._made.new_child()
        self._values |= zip(graph.inputs, arguments, strict=True)
        for node in graph.inputs:
            self._match(node, checked)
        self._start_shapes()
        for node in graph.inputs:
            self._limit(node)
            self._read_elements(node)
        steps = steps_of(graph)
        blocks = storage.plan(graph, steps)
        for step in steps:
            if isinstance(step, Group):
                self._kernel(step, blocks)
            elif step.op != "input":
                self._node(step)
            self._read_elements(step.result if isinstance(step, Group) else step)
        results = [self._values[each] for each in graph.results]
        self._made = self._made.parents
        return results

    # Extents.

    @property
    def _shapes(self) -> ShapeFunction:
        return self._shape_functions[-1][0]

    def _start_shapes(self, tensors: Sequence[Node] = ()) -> None:
        """Start a shape function, which will be given `tensors`."""
        arguments = [self._value(each) for each in tensors]
        if self._program.kernels.target.kind.name != "llvm":
            arguments = [self.code.call("vm.builtin.to_device", x, *_HOST) for x in arguments]
        call = self.code.placeholder()
        self._shape_functions.append((ShapeFunction(self._slots), (call, arguments)))

    def _unbound(self, node: Node) -> list[Atom]:
        return [each for each in node.defines if each in self._needed and each not in self._slots]

    def _bind(self, symbol: Atom) -> int:
        self._slots[symbol] = next(self._free_slots)
        return self._slots[symbol]

    def _match(self, node: Node, checked: bool = False) -> None:
        """Bind the symbols that are axes of a value. If `checked`, compare its other extents."""
        told, axes = {x.axis: x for x in self._unbound(node)}, itertools.count()
        for register, found in zip(as_list(self._values[node]), as_list(node.type), strict=True):
            codes = []
            for extent in found.shape:
                symbol: Any = told.get(next(axes)) or (
                    checked and not known(extent) and extent.atom
                )
                if symbol and symbol not in self._slots:
                    codes += [_STORE, self._bind(symbol)]
                elif checked:
                    codes += (
                        [_EQUALS, extent] if known(extent) else [_EQUALS_SLOT, self._slots[symbol]]
                    )
                else:
                    codes += [_IGNORE, 0]
            if set(codes[::2]) - {_IGNORE}:
                what = f"input {node.attributes.get('name')}"
                self.code.run(
                    "vm.builtin.match_shape", register, self._heap, found.rank, *codes, what
                )

    def _read_elements(self, node: Node) -> None:
        """Bind the symbols that `node` tells, now that it has its value."""
        if any(each.axis is not None for each in self._unbound(node)):
            self._match(node)
            self._start_shapes()
        if symbols := self._unbound(node):
            self._start_shapes([node] * len(symbols))
            for each in symbols:
                self._bind(each)
                self._shapes.read(each)

    def _cached(self, key: Sequence[Any], make: Callable[[], Any]) -> Any:
        """What `make` gave for `key` on the way here; it is called if it has not been."""
        key = tuple((id(each),) if isinstance(each, extents.Extent) else each for each in key)
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _operand(self, extent: Int) -> tuple[int, int]:
        """The code and the number by which the VM's builtins find an extent."""

        def computed() -> int:
            self._shapes.compute(extent, slot := next(self._free_slots))
            return slot

        if known(extent):
            return 0, extent
        return 1, self._slots[extent.atom] if extent.atom in self._slots else self._cached(
            ["slot", extent], computed
        )

    def _shape(self, shape: Sequence[Int]) -> Any:
        def make() -> Register:
            codes = itertools.chain.from_iterable(map(self._operand, shape))
            return self.code.call("vm.builtin.make_shape", self._heap, len(shape), *codes)

        return tuple(shape) if known(*shape) else self._cached(["shape", *shape], make)

    def _scalar(self, extent: Int) -> Register:
        def make() -> Register:
            return self.code.call("vm.builtin.make_prim_value", self._heap, *self._operand(extent))

        return self._cached(["scalar", extent], make)

    def _check(self, node: Node) -> None:
        """The conditions of a node's shape rule, and that its results can have their shapes."""
        if not node.symbols and all(known(*nodes.axes_of(x.type)) for x in [node, *node.inputs]):
            return
        layer = f" (in {node.layers[0]})" if node.layers else ""
        conditions = [(extents.of(x), message) for x, message in nodes.infer(node)[1]]
        if node.op == "ext.guard" and is_view(node):
            conditions += [
                (x, f"guard: {node.attributes['message']}") for x in node.inputs[1].entries.flat
            ]
        for condition, message in conditions:
            if not extents.is_one(condition):
                self._cached(
                    ["condition", condition],
                    lambda: self._shapes.require(condition, message, layer),
                )
        self._limit(node)

    def _limit(self, node: Node) -> None:
        op = registered_ops().get(node.op)
        label = op.label_for(node.attributes) if op else node.op
        for shape in (each.shape for each in as_list(node.type) if not known(*each.shape)):
            self._cached(["limit", *shape], lambda: self._shapes.limit(shape, label))

    # Tensors.

    def _value(self, node: Node) -> Any:
        if node.op != "constant":
            return self._values[node]
        if not self._program.links_weights:
            return self._cached(["weight", node], lambda: compat.to_tensor(node.read()))
        number = self._program.weights.setdefault(node, len(self._program.weights))
        return self._cached(["weight", node], lambda: self.code.call(WEIGHT_FUNCTION, number))

    def _memory(self) -> _Memory:
        code = self.code
        self._memories.append(
            _Memory(self._shapes, code.register(), (code.placeholder(), code.placeholder()))
        )
        return self._memories[-1]

    def _allocate(self, memory: _Memory) -> None:
        size: Any = (memory.size,)
        if not known(memory.size):
            memory.shapes.round_up(memory.size, slot := next(self._free_slots))
            size = self.code.register()
            memory.calls[0].fill("vm.builtin.make_shape", self._heap, 1, 1, slot, into=size)
        arguments = STATE, size, 0, tvm.DataType("uint8"), "global"
        memory.calls[1].fill("vm.builtin.alloc_storage", *arguments, into=memory.register)

    def _place(self, block: storage.Block) -> tuple[Register, Any]:
        """The memory that holds `block`, and its offset in that."""
        memory = self._memory() if block.leaves else self._cached([self._shapes], self._memory)
        offset = memory.size
        memory.size += (block.unit * block.count + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT
        return memory.register, offset if known(offset) else self._scalar(offset)

    def _tensor(self, block: storage.Block, shape: Sequence[Int], dtype: str) -> Register:
        def tensor() -> Register:
            place = self._cached([block], lambda: self._place(block))
            arguments = *place, self._shape(shape), tvm.DataType(dtype)
            view = self.code.call("vm.builtin.alloc_tensor", *arguments)
            return self.code.call("vm.builtin.ensure_zero_offset", view) if place[1] else view

        return self._cached([block, dtype, *shape], tensor)

    def _kernel(self, group: Group, blocks: dict[Place, storage.Block]) -> None:
        for node in group.nodes:
            op = registered_ops().get(node.op)
            if op and any(op.reads_values):
                self._run_rule(node)
            self._check(node)
        (kernel, function), last = self._program.call(group), group.result
        types = enumerate(as_list(last.type))
        if overwrites(last):
            results = [self._overwritten(last, blocks[last, 0])]
        else:
            results = [self._tensor(blocks[last, at], x.shape, x.dtype) for at, x in types]
        inputs, scalars = map(self._value, function.inputs), map(self._scalar, function.scalars)
        self.code.run(kernel.symbol, *inputs, *results, *scalars)
        self._values[last] = results if isinstance(last.type, list) else results[0]

    def _overwritten(self, node: Node, block: storage.Block) -> Register:
        """The first input of `node` if it has the result's shape, and else new memory."""
        source, result, axis = node.inputs[0], self.code.register(), node.attributes["axis"]
        fits = self._scalar(extents.equal(source.shape[axis], node.shape[axis]))
        for same in self.code.branches(fits):
            self._made = self._made.new_child()
            memory = self._value(source) if same else self._tensor(block, node.shape, node.dtype)
            self.code.move([memory], [result])
            self._made = self._made.parents
        return result

    def _run_rule(self, node: Node) -> None:
        slots = registered_ops()[node.op].slots(len(node.inputs), node.attributes)
        pairs = zip(node.inputs, slots, strict=True)
        self._start_shapes([each for each, slot in pairs if slot.reads_values])
        symbols = [each for each in self._unbound(node) if each.axis is not None]
        for each in symbols:
            self._bind(each)
        self._shapes.run_rule(node, symbols)

    def _node(self, node: Node) -> None:
        if node.op == "item":
            self._values[node] = self._values[node.inputs[0]][node.attributes["index"]]
        elif node.op in ("if", "loop"):
            given = [self._values[each] for each in node.inputs]
            self._values[node] = (self._branch if node.op == "if" else self._loop)(node, *given)
            self._match(node)
            self._start_shapes()
        elif node.op not in ("constant", "tuple"):
            self._check(node)
            data = self._values[node.inputs[0]]
            if not extents.same_shape(node.shape, node.inputs[0].shape):
                arguments = "vm.builtin.reshape", data, self._shape(node.shape)
                data = self._cached([data, *node.shape], lambda: self.code.call(*arguments))
            self._values[node] = data

    def _branch(self, node: Node, condition: Register, *inputs: Register) -> list[Register]:
        results = [self.code.register() for _ in node.type]
        for taken in self.code.branches(condition):
            graph = node.attributes["then" if taken else "otherwise"]
            self.code.move(self._graph(graph, inputs), results)
        return results

    def _loop(self, node: Node, *inputs: Register) -> list[Register]:
        flag, *states = carried = [self.code.register() for _ in range(len(node.type) + 1)]
        self.code.move(inputs[: len(carried)], carried)
        for _ in self.code.repeat_while(flag):
            results = self._graph(node.attributes["body"], [*states, *inputs[len(carried) :]])
            self.code.move(results, carried)
        return states
