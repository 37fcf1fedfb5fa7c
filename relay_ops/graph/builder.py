"""The graph as a host of the operators: an op that is called on nodes gives nodes."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .. import host
from ..infer_shape import Type
from ..op import Op
from . import extents, nodes, rows, stock
from .nodes import Node


class Builder:
    """See `relay_ops.host.Host`."""

    def is_expr(self, value: object) -> bool:
        return isinstance(value, Node)

    def type_of(self, expr: Node) -> Type | None:
        return expr.type if isinstance(expr.type, Type) else None

    def call(self, op: Op, inputs: Sequence[Node], attributes: Mapping[str, Any]) -> Any:
        node = nodes.make(op.name, inputs, attributes)
        return node if isinstance(node.type, Type) else nodes.items(node)

    def const(self, value: Any, dtype: str) -> Node:
        return nodes.const(value, dtype)

    def value_of(self, expr: Node) -> Any:
        return expr.value

    def pack(self, fields: Sequence[Node]) -> Sequence[Node]:
        return list(fields)

    def unpack(self, expr: Node, count: int) -> Sequence[Node]:
        return nodes.items(expr)

    def stock(self, name: str, *args: Any) -> Node:
        if name == "matmul":
            return stock.dense(args[0], stock.transpose(args[1]))
        return getattr(stock, name)(*args)

    def keeps_rows(self, result: Node, source: Node) -> bool:
        return rows.keeps_rows(result, source)


@contextlib.contextmanager
def building(table: extents.Table | None = None) -> Iterator[None]:
    """A block in which ops give nodes: of a new graph, or of the one whose extents are `table`."""
    with extents.using(table or extents.Table()), host.using(Builder()):
        yield
