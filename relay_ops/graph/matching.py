"""Patterns of nodes, written like the expressions that they match."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .nodes import Node
from .rewriting import Rule

Bindings = dict[str, Node]
_COMMUTATIVE = ("add", "multiply", "maximum", "minimum")
#: How far a constant may be from the number in a pattern: a few roundings of its dtype.
_TOLERANCES = {"float16": 1e-3, "float32": 1e-6, "float64": 1e-7}


@dataclass(frozen=True, eq=False)
class Pattern:
    """Matches some nodes. ``+ - * /`` and ``**`` make calls of patterns, and ``|`` alternatives.

    A number stands for a constant of that one value. Sums and products match in either order.
    """

    #: Yields the bindings of each way in which a node matches, given those so far.
    ways: Callable[[Node, Bindings], Iterator[Bindings]]
    #: The ops that a match may have at its root; None for any.
    ops: frozenset[str] | None = None

    def match(self, node: Node) -> Bindings | None:
        """The named nodes of the first match, if any."""
        return next(self.ways(node, {}), None)

    def named(self, name: str) -> "Pattern":
        """This pattern, with its node passed to the rule as `name`. One name means one node."""

        def ways(node: Node, bound: Bindings) -> Iterator[Bindings]:
            if bound.get(name, node) is node:
                yield from self.ways(node, bound | {name: node})

        return dataclasses.replace(self, ways=ways)

    def __or__(self, other: "Pattern") -> "Pattern":
        def ways(node: Node, bound: Bindings) -> Iterator[Bindings]:
            yield from self.ways(node, bound)
            yield from other.ways(node, bound)

        return Pattern(ways, self.ops and other.ops and self.ops | other.ops)

    def __add__(self, other: Any) -> "Pattern":
        return call("add", self, other)

    def __sub__(self, other: Any) -> "Pattern":
        return call("subtract", self, other)

    def __rsub__(self, other: Any) -> "Pattern":
        return call("subtract", other, self)

    def __mul__(self, other: Any) -> "Pattern":
        return call("multiply", self, other)

    def __truediv__(self, other: Any) -> "Pattern":
        return call("divide", self, other)

    def __rtruediv__(self, other: Any) -> "Pattern":
        return call("divide", other, self)

    def __pow__(self, other: Any) -> "Pattern":
        return call("power", self, other)

    __radd__, __rmul__ = __add__, __mul__


def where(holds: Callable[[Node], bool]) -> Pattern:
    """Matches each node for which `holds` does."""
    return Pattern(lambda node, bound: iter([bound] * bool(holds(node))))


def value(name: str) -> Pattern:
    """Matches any node."""
    return where(lambda _: True).named(name)


def constant(name: str) -> Pattern:
    """Matches any constant."""
    return where(lambda node: node.value is not None).named(name)


def call(op: Any, *inputs: Any, **attributes: Any) -> Pattern:
    """Matches a call of an op, or of the op with a name, that has these attributes among others.

    Without `inputs`, any will do.
    """
    name, parts = getattr(op, "name", op), [_pattern(each) for each in inputs]

    def ways(node: Node, bound: Bindings) -> Iterator[Bindings]:
        if node.op != name or any(node.attributes.get(k) != v for k, v in attributes.items()):
            return
        if not parts:
            yield bound
        elif len(parts) == len(node.inputs):
            yield from _all(parts, node.inputs, bound)
            if name in _COMMUTATIVE:
                yield from _all(parts, node.inputs[::-1], bound)

    return Pattern(ways, frozenset([name]))


def _all(parts: Sequence[Pattern], inputs: Sequence[Node], bound: Bindings) -> Iterator[Bindings]:
    if not parts:
        yield bound
        return
    for more in parts[0].ways(inputs[0], bound):
        yield from _all(parts[1:], inputs[1:], more)


def _pattern(given: Any) -> Pattern:
    if isinstance(given, Pattern):
        return given
    if not isinstance(given, int | float):
        raise TypeError(f"a pattern is made of patterns and numbers, not of {given!r:.60}")

    def is_number(node: Node) -> bool:
        tolerance = _TOLERANCES.get(node.dtype, 0) if node.op == "constant" else 0
        return node.number is not None and math.isclose(node.number, given, rel_tol=tolerance)

    return where(is_number)


def matching(pattern: Pattern) -> Callable[[Callable[..., Any]], Rule]:
    """Decorator that makes a rule of ``replace(node, **named)``; see `patterns.rewrite`."""

    def decorate(replace: Callable[..., Any]) -> Rule:
        def apply(node: Node) -> Any:
            results = (replace(node, **bound) for bound in pattern.ways(node, {}))
            return next((each for each in results if each is not None), None)

        return Rule(replace.__name__, pattern.ops, apply)

    return decorate


#: The rules of users, by where each was defined.
USER_RULES: dict[tuple[str, str], Rule] = {}
