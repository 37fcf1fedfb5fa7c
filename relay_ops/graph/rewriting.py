"""A graph of nodes, and rewriting it until no rule applies."""

import contextlib
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from topi_ext.scalar import Int, known

from ..infer_shape import Type
from . import extents, nodes, vocabulary
from .builder import building
from .extents import Atom, Extent
from .nodes import Node, frozen

#: Rules that still apply after this many rounds undo each other, or match their own result.
_MOST_ROUNDS = 200
#: Equal constants of up to this many elements become one node.
_MOST_COMPARED = 64
#: These ops do not lend their names to a kernel that takes them in.
_PASSING = ("constant", "transpose", "item", "ext.quantize", "ext.dequantize")


@dataclass(frozen=True)
class Rule:
    """For a node whose op is one of `ops`, `apply` gives a replacement or None."""

    name: str
    ops: frozenset[str] | None
    apply: Callable[[Node], Any]


def rule(*ops: str) -> Callable[[Callable[[Node], Any]], Rule]:
    """Decorator that makes a `Rule` for some ops; without any, for all."""
    return lambda apply: Rule(apply.__name__, frozenset(ops) or None, apply)


class Graph:
    """All that `result` is computed from. It is made within `building`.

    `inputs` are its parameters, in order. Those of a branch or of a loop's body may have extents
    that only the graph around it can tell: the symbols in `outer`.
    """

    def __init__(
        self,
        result: Node,
        inputs: Sequence[Node] = (),
        flat: bool = True,
        outer: Iterable[Atom] = (),
    ) -> None:
        self.inputs, self.outer = list(inputs), frozenset(outer)
        #: Whether there are no branches or scopes, so that any node may come to depend on another.
        self.flat = flat
        #: Whether its results go into buffers that an executor provides.
        self.fills_buffers = False
        self._extents = extents.current()
        # It also reads each node that tells a symbol in an attribute, so that rules reach those.
        self._root = Node("result", [result])
        self._attach(self._root)

    def scope(self) -> contextlib.AbstractContextManager[None]:
        """A block in which nodes and extents for this graph can be made."""
        return building(self._extents)

    @property
    def result(self) -> Node:
        """What the graph computes."""
        return self._root.inputs[0]

    @result.setter
    def result(self, node: Node) -> None:
        if not node.readers:
            self._attach(node)
        old, self._root.inputs[0] = self.result, node
        node.readers.append(self._root)
        self._release(old, self._root)

    @property
    def results(self) -> list[Node]:
        """The tensors in `result`, in a row."""
        return leaves(self.result)

    def nodes(self) -> list[Node]:
        """Every node, in an order in which they can run."""
        return upstream(self.result, sources=lambda node: [*self._origins(node), *node.inputs])

    def subgraphs(self) -> Iterator["Graph"]:
        """The branches and bodies of its own nodes."""
        for node in self.nodes():
            yield from (each for each in node.attributes.values() if isinstance(each, Graph))

    def rewrite(self, rules: Iterable[Rule]) -> None:
        """Apply `rules` until none does. An earlier one goes first; equal nodes become one."""
        rules, last = list(rules), None
        for _ in range(_MOST_ROUNDS):
            seen: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()
            last, pending = None, self.nodes()[::-1]
            self._drop_idle_origins(pending)
            while pending:  # so that a weight is freed as soon as it is replaced
                node = pending.pop()
                if node.readers and (applied := self._visit(node, rules, seen)):
                    last = applied
            if last is None:
                return
        raise RuntimeError(
            f"the rewrite rule {last} never stops applying: it must decline its result"
        )

    def replace(self, old: Node, new: Node) -> None:
        """Make the readers of `old` read `new`, which may itself read `old`."""
        readers = list(old.readers)
        made = [] if new.readers else self._attach(new)
        if made and new.op != "input":
            _inherit_type(new, old)
        for symbol in old.defines:
            symbol.origin = new
        new.defines += old.defines
        dead = []
        for reader in readers:
            reader.inputs[reader.inputs.index(old)] = new
            new.readers.append(reader)
            dead += self._release(old, reader)
        layers = [
            name for each in reversed(dead or [old]) if _computes(each) for name in each.layers
        ]
        for each in made:
            if _computes(each) or each is new:
                each.layers = each.layers or tuple(dict.fromkeys(layers))

    def _origins(self, node: Node) -> list[Node]:
        return [each.origin for each in node.symbols if each.origin and each not in self.outer]

    def _drop_idle_origins(self, live: Sequence[Node]) -> None:
        needed = {origin for node in live for origin in self._origins(node)}
        kept, self._root.inputs[1:] = self._root.inputs[1:], []
        for each in kept:
            if each in needed:
                self._root.inputs.append(each)
            else:
                self._release(each, self._root)

    def _resolved(self, extent: Extent) -> Int:
        """`extent`, with what has since been learnt of its symbols."""

        def told(symbol: Atom) -> Int:
            if symbol.origin is None or symbol in self.outer:
                return extents.of_atom(symbol)
            if symbol.axis is not None:
                return nodes.axes_of(symbol.origin.type)[symbol.axis]
            entries = symbol.origin.entries
            return extents.of_atom(symbol) if entries is None else entries.item(symbol.element)

        stale = any(told(x) is not extents.of_atom(x) for x in extents.symbols_in([extent]))
        return extents.of(extents.speller(told)(extent)) if stale else extent

    def _visit(self, node: Node, rules: Sequence[Rule], seen: Any) -> str | None:
        """Replace `node` if anything applies; gives the name of that."""
        if node.op not in ("if", "loop") and node.symbols:
            found = {k: extents.mapped(x, self._resolved) for k, x in node.attributes.items()}
            if frozen(list(found.values())) != frozen(list(node.attributes.values())):
                self.replace(node, nodes.make(node.op, node.inputs, found))
                return "a symbol that is known better"
        node.refresh()
        if node.op == "item" and node.inputs[0].op == "tuple":
            self.replace(node, node.inputs[0].inputs[node.attributes["index"]])
            return "item of a tuple"
        twin = seen.setdefault(_key(node), node) if self.flat else node
        if twin is not node and twin.readers:
            self.replace(node, twin)
            return "equal nodes"
        for each in rules:
            if each.ops is None or node.op in each.ops:
                new = each.apply(node)
                if new is not None and new is not node:
                    new = nodes.pack(new) if isinstance(new, list | tuple) else new
                    _expect_alike(each, node, new)
                    self.replace(node, new)
                    return each.name
        return None

    def _attach(self, node: Node) -> list[Node]:
        """Enter `node` and what is new below it among the readers of their inputs."""
        made = upstream(node, lambda each: bool(each.readers))
        for each in made:
            for source in each.inputs:
                source.readers.append(each)
        for origin in dict.fromkeys(x for each in made for x in self._origins(each)):
            if origin.op != "input" and origin not in self._root.inputs[1:]:
                if not origin.readers:
                    self._attach(origin)
                origin.readers.append(self._root)
                self._root.inputs.append(origin)
        return made

    def _release(self, node: Node, reader: Node) -> list[Node]:
        """Take one use of `node` away; gives the nodes that nothing reads any more."""
        pending, dead = [(node, reader)], []
        while pending:
            node, reader = pending.pop()
            node.readers.remove(reader)
            if not node.readers:
                dead.append(node)
                pending += [(source, node) for source in node.inputs]
        return dead


def upstream(
    last: Node,
    stop: Callable[[Node], bool] = lambda _: False,
    sources: Callable[[Node], Iterable[Node]] = lambda node: node.inputs,
) -> list[Node]:
    """`last` and all that it reads, producers first, less the nodes where `stop` is true."""
    order, seen, stack = [], {last}, [(last, iter(sources(last)))]
    while stack:
        source = next((each for each in stack[-1][1] if each not in seen and not stop(each)), None)
        if source is None:
            order.append(stack.pop()[0])
        else:
            seen.add(source)
            stack.append((source, iter(sources(source))))
    return order


def leaves(node: Node) -> list[Node]:
    """The tensors in nested tuples; any other node by itself."""
    return [x for each in node.inputs for x in leaves(each)] if node.op == "tuple" else [node]


def _inherit_type(new: Node, old: Node) -> None:
    """What was known of a value stays known, and a name in the host's IR stays its name."""
    if old.pinned:
        new.pinned, found, new.type = True, new.type, old.type
        new.learn(found)
    else:
        new.learn(nodes.static_part(old.type))


def _computes(node: Node) -> bool:
    return node.op not in (*_PASSING, *vocabulary.RESHAPES)


def _key(node: Node) -> Any:
    """What two nodes share only if they hold the same value."""
    if node.op == "constant":
        small = math.prod(node.shape) <= _MOST_COMPARED
        return (node.dtype, node.shape, node.value.tobytes()) if small else node.serial
    if node.op == "input" or node.op.startswith("host."):
        return node.serial
    sources = tuple(each.serial for each in node.inputs)
    return node.op, sources, frozen(sorted(node.attributes.items()))


def _expect_alike(applied: Rule, old: Node, new: Any) -> None:
    def alike(a: Any, b: Any) -> bool:
        if isinstance(a, Type) and isinstance(b, Type):
            pairs = zip(a.shape, b.shape, strict=False)
            return (a.dtype, a.rank) == (b.dtype, b.rank) and all(
                x == y for x, y in pairs if known(x, y)
            )
        return (
            type(a) is type(b)
            and len(a or ()) == len(b or ())
            and all(map(alike, a or (), b or ()))
        )

    if not isinstance(new, Node):
        raise TypeError(
            f"the rewrite rule {applied.name} must give a node or None, not {new!r:.60}"
        )
    if not alike(old.type, new.type):
        raise TypeError(f"the rewrite rule {applied.name} replaces {old} by {new}")
