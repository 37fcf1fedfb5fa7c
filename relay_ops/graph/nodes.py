"""The values of the graph that rules work on, and the ways to make one."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from topi_ext.scalar import Int, fold, known

from .. import host, kernel
from ..infer_shape import Type
from ..op import Op, as_list, registered_ops
from . import extents, vocabulary

#: The attribute that the second argument of a stock op is.
_ARGUMENTS = {"cast": "dtype", "reshape": "newshape", "transpose": "axes"}
_ARGUMENTS |= dict.fromkeys(("expand_dims", "squeeze"), "axis")


class Node:
    """A value: the result of `op` on `inputs`.

    Attributes
    ----------
    op : The name of an op of the plugin or of Relay, also under Relax; or ``"input"``,
        ``"constant"``, ``"tuple"``, or ``"item"`` for a field of a tuple.
    attributes : As Python values. Axes count from the front.
    type : A `Type`, or a list of them. A dynamic extent is an expression.
    readers : The nodes that use this one, once for each use.
    """

    def __init__(
        self,
        op: str,
        inputs: Sequence["Node"] = (),
        attributes: Mapping[str, Any] | None = None,
        type: Any = None,
        source: Any = None,
    ) -> None:
        self.op, self.inputs, self.type = op, list(inputs), type
        self.attributes = dict(attributes or {})
        #: What the node was read from, which can be written again on other inputs.
        self.source = source
        #: The names of the model's layers that it stands for.
        self.layers: tuple[str, ...] = ()
        #: Whether its dynamic extents have names in the host's IR, which must stay.
        self.pinned = False
        self.readers: list[Node] = []
        self._typed_from: list[Any] = []

    @property
    def shape(self) -> tuple[Int, ...]:
        """The extents of a tensor."""
        return tuple(self.type.shape)

    @property
    def dtype(self) -> str:
        """The type of a tensor's elements."""
        return str(self.type.dtype)

    @property
    def rank(self) -> int:
        """The number of axes of a tensor."""
        return len(self.type.shape)

    @functools.cached_property
    def value(self) -> Any:
        """The NumPy value of a constant; None for anything else."""
        readable = self.op == "constant" and self.dtype != "bfloat16"
        return self.source[1]() if readable else None

    @property
    def number(self) -> Any:
        """The value of a constant of one element; None for anything else."""
        single = self.op == "constant" and all(map(extents.is_one, self.shape))
        return self.value.item() if single and self.value is not None else None

    def on(self, *inputs: "Node", **attributes: Any) -> "Node":
        """The same op on other inputs, with any `attributes` changed."""
        node = _make(self.op, inputs, self.attributes | attributes)
        node.source = None if attributes else self.source
        return node

    def refresh(self) -> None:
        """Learn what the types of the inputs now say about this one."""
        types = [each.type for each in self.inputs]
        if len(types) != len(self._typed_from) or any(
            a is not b for a, b in zip(types, self._typed_from, strict=True)
        ):
            self._typed_from = types
            if (found := _infer(self.op, types, self.attributes)) is not None:
                self.type = merged(self.type, found, self.pinned)

    def __add__(self, other: Any) -> "Node":
        return stock("add", self, like(self, other))

    def __sub__(self, other: Any) -> "Node":
        return stock("subtract", self, like(self, other))

    def __mul__(self, other: Any) -> "Node":
        return stock("multiply", self, like(self, other))

    def __truediv__(self, other: Any) -> "Node":
        return stock("divide", self, like(self, other))

    def __repr__(self) -> str:
        return f"<Node {self.op}: {self.type}>"


def merged(old: Any, new: Any, pinned: bool = False) -> Any:
    """The most that two types of one value say. The first may be None."""
    if isinstance(new, list):
        olds = old or [None] * len(new)
        return [merged(a, b, pinned) for a, b in zip(olds, new, strict=True)]
    if new is None:
        return old

    def extent(was: Int | None, now: Int | None) -> Int:
        if was is None:
            return extents.fresh() if now is None else fold(now)
        now = fold(now)
        return was if now is None or known(was) or (pinned and not known(now)) else now

    olds = old.shape if old else [None] * new.rank
    return Type(tuple(map(extent, olds, new.shape)), new.dtype)


def _infer(op: str, types: Sequence[Any], attributes: dict[str, Any]) -> Any:
    if op == "tuple":
        return list(types)
    if op == "item":
        return types[0] and types[0][attributes["index"]]
    if not types or not all(isinstance(each, Type) for each in types):
        return None
    if ours := registered_ops().get(op):
        result = kernel.result_types(ours, types, attributes)
        return result if isinstance(result, Type) else as_list(result)
    return vocabulary.infer(op, types, attributes)


def _make(op: str, inputs: Sequence[Node], attributes: Mapping[str, Any]) -> Node:
    node = Node(op, inputs, attributes)
    node.refresh()
    if node.type is None:
        builder = host.current()
        assert isinstance(builder, Builder), "nodes are made by rules only"
        node.type = builder.infer_foreign(node)
    return node


def stock(op: str, *inputs: Node, **attributes: Any) -> Node:
    """A call of a stock op, by its name and attributes in Relay."""
    return _make(op, inputs, vocabulary.normalized(op, inputs and inputs[0].type, attributes))


def const(value: Any, dtype: str | None = None) -> Node:
    """A constant."""
    array = np.asarray(value, dtype)
    node = Node("constant", type=Type(array.shape, str(array.dtype)))
    node.value = array
    return node


def like(node: Node, value: Any) -> Node:
    """`value` as a node; a number or an array takes the dtype of `node`."""
    return value if isinstance(value, Node) else const(value, node.dtype)


def items(whole: Node) -> list[Node]:
    """The fields of a tuple."""
    if whole.op == "tuple":
        return list(whole.inputs)
    return [_make("item", [whole], {"index": index}) for index in range(len(whole.type))]


def pack(fields: Sequence[Node]) -> Node:
    """A tuple."""
    return Node("tuple", fields, type=[each.type for each in fields])


def order_of(node: Node) -> tuple[int, ...] | None:
    """The order that `node` gives to axes, if it is a transposition."""
    return node.attributes["axes"] if node.op == "transpose" else None


def transpose(data: Node, axes: Sequence[int]) -> Node:
    """`data` with its axes in another order. Two of these in a row are one."""
    if data.op == "transpose":
        data, axes = data.inputs[0], [data.attributes["axes"][axis] for axis in axes]
    return data if list(axes) == sorted(axes) else stock("transpose", data, axes=tuple(axes))


def reshape(data: Node, shape: Sequence[Int]) -> Node | None:
    """`data` in another shape; None if that has dynamic extents which no reshape can name."""
    sources = [data]
    while sources[0].op in vocabulary.ALL_RESHAPES:
        sources.insert(0, sources[0].inputs[0])
    if found := next((each for each in sources if extents.same_shape(each.shape, shape)), None):
        return found
    if not (known(*shape) or all(filter(known, shape))):
        return None
    for each in sources:
        kept = [at < each.rank and extents.same(n, each.shape[at]) for at, n in enumerate(shape)]
        newshape = [n if known(n) else 0 if k else -1 for n, k in zip(shape, kept, strict=True)]
        if newshape.count(-1) <= 1:
            empty = known(*shape) and 0 in shape
            return stock("reshape", each, newshape=tuple(newshape), allowzero=empty)
    return None


class Builder:
    """The `host.Host` of rules: ops that are called on nodes give nodes."""

    def __init__(self, infer_foreign: Callable[[Node], Any]) -> None:
        #: Asks TVM for the type of a stock op that is outside the vocabulary.
        self.infer_foreign = infer_foreign

    def register(self, op: Op) -> None:
        """Nothing to do: nodes name their ops."""

    def is_expr(self, value: object) -> bool:
        return isinstance(value, Node)

    def type_of(self, expr: Node) -> Type | None:
        return expr.type if isinstance(expr.type, Type) else None

    def call(self, op: Op, inputs: Sequence[Node], attributes: Mapping[str, Any]) -> Any:
        node = _make(op.name, inputs, attributes)
        return node if isinstance(node.type, Type) else items(node)

    def const(self, value: Any, dtype: str) -> Node:
        return const(value, dtype)

    def value_of(self, expr: Node) -> Any:
        return expr.value

    def pack(self, fields: Sequence[Node]) -> Sequence[Node]:
        return list(fields)

    def unpack(self, expr: Node, count: int) -> Sequence[Node]:
        return items(expr)

    def stock(self, name: str, *args: Any) -> Node:
        if name == "matmul":
            return stock("nn.dense", args[0], transpose(args[1], (1, 0)))
        if key := _ARGUMENTS.get(name):
            return stock(name, args[0], **{key: args[1]})
        return stock(name, *args)

    def keeps_rows(self, result: Node, source: Node) -> bool:
        raise TypeError("Ragged.map: a rewrite rule works on rows and offsets themselves")
