"""A graph of nodes, and rewriting it until no rule applies."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import tvm

from topi_ext.scalar import known

from ..infer_shape import Type
from . import nodes, vocabulary
from .nodes import Node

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
    """All that `result` is computed from."""

    def __init__(self, result: Node, flat: bool = True) -> None:
        #: Whether there are no branches or scopes, so that any node may come to depend on another.
        self.flat = flat
        #: Whether its results go into buffers that an executor provides.
        self.fills_buffers = False
        self._root = Node("result", [result])
        self._attach(self._root)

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

    def nodes(self) -> list[Node]:
        """Every node, producers first."""
        return upstream(self.result)

    def rewrite(self, rules: Iterable[Rule]) -> None:
        """Apply `rules` until none does. An earlier one goes first; equal nodes become one."""
        rules, last = list(rules), None
        for _ in range(_MOST_ROUNDS):
            seen: dict[Any, Node] = {}
            last = None
            for node in self.nodes():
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
        if made:
            new.type, new.pinned = nodes.merged(old.type, new.type, old.pinned), old.pinned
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

    def _visit(self, node: Node, rules: Sequence[Rule], seen: dict[Any, Node]) -> str | None:
        """Replace `node` if anything applies; gives the name of that."""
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


def upstream(last: Node, stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """`last` and all that it reads, producers first, less the nodes where `stop` holds."""
    order, seen, stack = [], {last}, [(last, iter(last.inputs))]
    while stack:
        source = next((each for each in stack[-1][1] if each not in seen and not stop(each)), None)
        if source is None:
            order.append(stack.pop()[0])
        else:
            seen.add(source)
            stack.append((source, iter(source.inputs)))
    return order


def _computes(node: Node) -> bool:
    return node.op not in (*_PASSING, *vocabulary.RESHAPES)


def _key(node: Node) -> Any:
    """What two nodes share only if they hold the same value."""
    if node.op == "constant" and node.dtype != "bfloat16":
        small = math.prod(node.shape) <= _MOST_COMPARED
        return (node.dtype, node.shape, node.value.tobytes()) if small else node
    if not node.inputs or node.op.startswith("host."):
        return node
    return node.op, tuple(node.inputs), frozen(sorted(node.attributes.items()))


def frozen(value: Any) -> Any:
    """An attribute as a key. Numbers go by their text, since -0.0 equals 0."""
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    return hash(value) if isinstance(value, tvm.runtime.Object) else repr(value)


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
