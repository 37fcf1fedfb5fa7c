"""A graph as text, and a check of what every rule must keep true."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from ..infer_shape import Type
from . import extents, nodes
from .extents import Atom, Extent
from .nodes import Node
from .rewriting import Graph

#: A constant of more elements shows its type alone.
_MOST_SHOWN = 8


def type_text(found: Any) -> str:
    """Such as ``float32[batch, 3]``."""
    if isinstance(found, Type):
        return f"{found.dtype}[{', '.join(map(str, found.shape))}]"
    return "?" if found is None else f"({', '.join(map(type_text, found))})"


def _atoms_in(values: Iterable[Extent]) -> list[Atom]:
    """The atoms that some extents are computed from."""
    seen: dict[Atom, None] = {}
    pending = list(values)
    while pending:
        for atom in itertools.chain.from_iterable(pending.pop().terms):
            if atom not in seen:
                seen[atom] = None
                pending += extents.within(atom.operands)
    return list(seen)


def text_of(graph: Graph) -> str:
    """A line for each node, and then what each part of an extent that is no symbol stands for."""
    atoms: dict[extents.Atom, None] = {}
    lines = list(_lines(graph, atoms))
    for atom in sorted(atoms, key=lambda each: each.number):
        if atom.kind != "symbol":
            what = atom.expr if atom.kind == "other" else ", ".join(map(str, atom.operands))
            lines.append(f"where {extents.of_atom(atom)} = {atom.kind}({what})")
    return "\n".join(lines) + "\n"


def _lines(graph: Graph, atoms: dict[extents.Atom, None]) -> Iterator[str]:
    names: dict[Node, str] = {}
    for node in dict.fromkeys([*graph.inputs, *graph.nodes()]):
        names[node], given = f"%{len(names)}", node.attributes
        mentioned = extents.within([*nodes.axes_of(node.type), *given.values()])
        atoms |= dict.fromkeys(_atoms_in(mentioned))
        arguments = [names[each] for each in node.inputs]
        arguments += [f"{key}={x!r}" for key, x in given.items() if not isinstance(x, Graph)]
        if node.op == "constant" and 0 < math.prod(node.shape) <= _MOST_SHOWN:
            arguments.append(str(node.value.tolist()))
        layers = f"  # {', '.join(map(repr, node.layers))}" if node.layers else ""
        yield f"{names[node]}: {type_text(node.type)} = {node.op}({', '.join(arguments)}){layers}"
        for key, inner in given.items():
            if isinstance(inner, Graph):
                yield f"  {key}:"
                yield from (f"    {line}" for line in _lines(inner, atoms))
    yield f"return {names[graph.result]}"


def verify(graph: Graph) -> None:
    """Raise AssertionError if a node has wrong readers or a wrong type, or uses a stray symbol."""
    live, told = graph.nodes(), set(graph.outer).union(*(each.defines for each in graph.inputs))
    uses = collections.Counter((source, node) for node in live for source in node.inputs)
    members = set(live)
    for node in live:
        listed = collections.Counter(each for each in node.readers if each in members)
        expected = {each: uses[node, each] for each in listed}
        complete = all(node in each.readers for each in node.inputs)
        if listed != expected or not complete:
            raise AssertionError(f"{node} is not listed among the readers of just its inputs")
        if stray := [each for each in node.symbols if each.origin and each not in told]:
            raise AssertionError(f"nothing before {node} tells {extents.of_atom(stray[0])}")
        told.update(node.defines)
        inferred = nodes.axes_of(nodes.static_part(nodes.infer(node)[0]))
        if any(
            n is not None and not extents.same(n, m)
            for n, m in zip(inferred, nodes.axes_of(node.type), strict=False)
        ):
            raise AssertionError(f"{node} has another type than its rule gives")
    for inner in graph.subgraphs():
        verify(inner)
