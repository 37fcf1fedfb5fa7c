"""Calling a function that was written for Relay on nodes, and one for nodes on Relay."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tvm
from tvm import relay

from topi_ext.scalar import known

from ... import host
from ...graph import nodes
from ...graph.builder import building
from ...graph.nodes import Node
from ...host import Expr
from ...infer_shape import Type
from . import reading
from .expressions import op_name
from .types import to_relay
from .writing import Writer


def _mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_mapped(each, kind, change) for each in value)
    return change(value) if isinstance(value, kind) else value


def in_relay(function: Callable[[list[Any]], Any], inputs: Sequence[Any]) -> list[Any] | None:
    """The nodes of what `function` makes of Relay's form of `inputs`; None if it gives None."""
    given: dict[Expr, Node] = {}

    def stand_in(node: Node) -> Expr:
        if node.op == "tuple":
            return relay.Tuple(list(map(stand_in, node.inputs)))
        if node.op == "constant":
            return Writer().write(node)
        given[variable := relay.Var("input", to_relay(node.type))] = node
        return variable

    arguments = _mapped(list(inputs), Node, stand_in)
    with host.using(host.native()):
        if (result := function(arguments)) is None:
            return None
        results = [result] if isinstance(result, relay.Expr) else list(result)
        body = relay.Tuple([each for each in results if each is not None])
        typed = relay.transform.InferType()(tvm.IRModule.from_expr(relay.Function([*given], body)))
    main = typed["main"]
    whole, _ = reading.read_body(main, dict(zip(main.params, given.values(), strict=True)))
    fields = iter(whole.inputs)
    return [None if each is None else next(fields) for each in results]


def _is_small(kind: Any) -> bool:
    """Whether it is the type of a list of sizes, or of a number on the way to one."""
    if not (isinstance(kind, Type) and known(*kind.shape)):
        return False
    return math.prod(kind.shape) <= (1 if "float" in kind.dtype else nodes.MOST_FOLLOWED)


def on_nodes(
    function: Callable[..., Any],
    arguments: Any,
    type_of: Callable[[Expr], Any],
    everything: bool = False,
) -> Any:
    """Relay's form of what `function` makes of the nodes of `arguments`.

    `type_of` gives the Relay type of an expression. How a small tensor is computed is read too, so
    that arithmetic on sizes folds; or else that of `everything`.
    """
    found: dict[Expr, Node] = {}

    def node_of(expr: Expr) -> Node:
        if expr not in found:
            kind = reading.type_in_graph(type_of(expr))
            if isinstance(expr, relay.Constant | relay.Tuple) or (
                op_name(expr) and (everything or _is_small(kind))
            ):
                node = reading.node_of(expr, kind, node_of)
                found[expr] = nodes.folded(node) or node
            else:
                found[expr] = Node("input", type=kind, source=expr)
        return found[expr]

    with building():
        return _mapped(function(*_mapped(arguments, relay.Expr, node_of)), Node, Writer().write)
