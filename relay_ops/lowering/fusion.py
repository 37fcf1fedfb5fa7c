"""Which nodes share a kernel.

A group has one result: all readers of its other nodes are inside it. So no two groups can come to
depend on each other. Elementwise ops first gather into runs. A run then becomes the epilogue of
its producer, and last, what needs no schedule of its own moves into its consumer.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from topi_ext.builder.lowering import LoopNest
from topi_ext.scalar import known

from .. import kernel
from ..graph import extents, vocabulary
from ..graph.nodes import Node
from ..graph.rewriting import Graph
from ..infer_shape import Type
from ..op import registered_ops

#: The time to compile a group grows faster than its nodes.
_MOST_NODES = 32
#: So many ops without a costly one may be computed again for each element that reads them.
_MOST_REPEATED = 4
_COSTLY = {*vocabulary.FUNCTIONS, "divide", "power", "mod", "ext.activation", "ext.quantize"}
#: These read their inputs under a condition, and so only from memory.
_GUARDED = ("concatenate", "nn.pad")
NO_KERNEL = ("input", "constant", "tuple", "item", "if", "loop")


@dataclass(eq=False)
class Group:
    """The nodes of one kernel, producers first. Its schedule is that of the `anchor`, if any."""

    nodes: list[Node]
    anchor: Node | None = None

    @property
    def result(self) -> Node:
        """What it writes."""
        return self.nodes[-1]

    @property
    def inputs(self) -> list[Node]:
        """The tensors that it reads, the anchor's first."""
        readers = [self.anchor, *self.nodes] if self.anchor else self.nodes
        read = (
            x for node in readers for at, x in enumerate(node.inputs) if not is_number(node, at)
        )
        return [each for each in dict.fromkeys(read) if each not in self.nodes]

    @property
    def is_cheap(self) -> bool:
        """Whether each element takes but a few instructions."""
        return not any(node.op in _COSTLY for node in self.nodes)


def is_number(reader: Node, at: int) -> bool:
    """Whether an input is written into the kernel as a number, which makes its op much quicker.

    Other floats stay in memory, or TVM would replace a division by a product, and ``x * 0`` by 0.
    """
    operand = reader.inputs[at]
    if reader.op in registered_ops() or operand.number is None:
        return False
    return "float" not in operand.dtype or (reader.op == "power" and at == 1)


def is_view(node: Node) -> bool:
    """Whether `node` is the memory of its first input, so that only its conditions are checked."""
    if not node.inputs or node.inputs[0].op == "constant":
        return False
    if node.op == "broadcast_to":
        old = [1] * (node.rank - node.inputs[0].rank) + list(node.inputs[0].shape)
        return all(map(extents.must_match, old, node.shape))
    if node.op == "ext.guard":
        return node.inputs[1].op == "extents"
    if op := registered_ops().get(node.op):
        return op.fusion == "view" and not (
            kernel.implementation_of(op).checks or any(op.reads_values)
        )
    return node.op in vocabulary.RESHAPES or node.op == "annotation.stop_fusion"


def _kind(node: Node) -> str:
    """One of `relay_ops.op.Fusion`, as far as this use of the op allows."""
    if op := registered_ops().get(node.op):
        implementation = kernel.implementation_of(op)
        by_primitives = not all(
            isinstance(x, LoopNest | None) for x in implementation.schedules.values()
        )
        is_plain = not (implementation.checks or any(op.reads_values))
        if not isinstance(node.type, Type) or op.fusion in ("none", "view"):
            return "none"
        if by_primitives and not (is_plain and known(*node.shape)):
            return "none"
        # A transposition that is read in place gathers element by element.
        return op.fusion if is_plain and node.op != "ext.transpose" else "epilogue"
    if node.op in vocabulary.REDUCTIONS:
        return "epilogue"
    if node.op == "broadcast_to":
        pairs = zip(node.inputs[0].shape[::-1], node.shape[::-1], strict=False)
        plain = all(extents.is_one(old) or extents.same(old, new) for old, new in pairs)
        return "elementwise" if plain else "inline"
    return "elementwise" if node.op in vocabulary.ELEMENTWISE else "inline"


def _keeps_axes(node: Node) -> bool:
    """Whether a view only adds or drops axes of extent 1, and so costs nothing within a kernel."""
    old, new = ([n for n in x.shape if not extents.is_one(n)] for x in (node.inputs[0], node))
    return node.op in vocabulary.RESHAPES and extents.same_shape(old, new)


class _Fuser:
    def __init__(self, order: Sequence[Node]) -> None:
        self.order = order
        self.place = {node: at for at, node in enumerate(order)}
        computed = [
            x for x in order if x.op not in NO_KERNEL and (not is_view(x) or _keeps_axes(x))
        ]
        self.groups = {node: Group([node]) for node in computed}
        self.kinds = {node: _kind(node) for node in computed}
        #: The nodes that come after the anchor of their group.
        self.epilogues: set[Node] = set()

    def consumer(self, node: Node) -> Group | None:
        """The group of all readers of `node`, if there is one and it has room."""
        group, *others = {self.groups.get(each) for each in node.readers}
        size = len(self.groups[node].nodes) + len(group.nodes if group else ())
        return None if others or size > _MOST_NODES else group

    def join(self, node: Node, group: Group) -> None:
        members = self.groups[node].nodes
        group.nodes = sorted(members + group.nodes, key=self.place.__getitem__)
        self.groups |= dict.fromkeys(members, group)

    def run_after(self, node: Node) -> Group | None:
        """The run of elementwise ops, of the same shape, that alone reads `node`."""
        group = self.consumer(node)
        if group is None or group.anchor or self.kinds[group.result] != "elementwise":
            return None
        return group if extents.same_shape(node.shape, group.result.shape) else None

    def of_kind(self, kind: str) -> list[Node]:
        """Consumers first."""
        return [node for node in reversed(self.order) if self.kinds.get(node) == kind]

    def gather_runs(self) -> None:
        for node in self.of_kind("elementwise"):
            if run := self.run_after(node):
                self.join(node, run)

    def attach_epilogues(self) -> None:
        for node in self.of_kind("none"):
            self.groups[node].anchor = node
        for node in self.of_kind("epilogue"):
            self.anchor(node)
        for node in self.of_kind("inline"):
            if node.op in registered_ops() and not self.is_better_inlined(node):
                self.anchor(node)

    def anchor(self, node: Node) -> None:
        if run := self.run_after(node):
            self.epilogues.update(run.nodes)
            self.join(node, run)
        self.groups[node].anchor = node

    def is_better_inlined(self, node: Node) -> bool:
        """Whether a run reads several slices, as the gates of a recurrent cell do."""
        run = self.run_after(node)
        sources = [each for each in run.inputs if each.op in registered_ops()] if run else []
        return sum(self.kinds.get(each) == "inline" for each in sources) > 1

    def inline_producers(self) -> None:
        for node in reversed(self.order):
            own = self.groups.get(node)
            if own and own.result is node and not own.anchor and self.may_inline(own):
                self.join(node, self.groups[node.readers[0]])

    def may_inline(self, own: Group) -> bool:
        node, (reader, *others) = own.result, set(own.result.readers)
        group = None if others else self.consumer(node)
        if group is None or reader in self.epilogues or reader.op in _GUARDED:
            return False
        if (group.anchor and group.anchor.op in registered_ops()) or is_view(group.result):
            return False
        if node.op in _GUARDED and len(node.inputs) > _MOST_REPEATED:
            return False
        moves = self.kinds[reader] != "elementwise" and reader.op not in ("take", "broadcast_to")
        once = moves or extents.same_shape(node.shape, reader.shape)
        repeats = not group.anchor and not extents.same_shape(reader.shape, group.result.shape)
        return (once and not repeats) or (own.is_cheap and len(own.nodes) <= _MOST_REPEATED)


def _is_only_checked(node: Node) -> bool:
    """The flags of a guard on extents are checked with the other conditions, and never stored."""
    return node.op == "extents" and all(
        is_view(x) and x.inputs[0] is not node for x in node.readers
    )


def steps_of(graph: Graph) -> list[Group | Node]:
    """What runs, in order: kernels, and the nodes that need none."""
    order = [node for node in graph.nodes() if not _is_only_checked(node)]
    fuser = _Fuser(order)
    fuser.gather_runs()
    fuser.attach_epilogues()
    fuser.inline_producers()
    steps: list[Group | Node] = []
    for node in order:
        group = fuser.groups.get(node)
        if group is None or (group.nodes == [node] and is_view(node)):
            steps.append(node)
        elif group.result is node:
            steps.append(group)
    return steps
