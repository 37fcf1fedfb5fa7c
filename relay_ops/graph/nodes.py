"""The values of the graph, and the one way to make one: it is typed, and folded, at once."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tvm

from topi_ext.builder.checks import requirements_of
from topi_ext.copy.bounds import FAR
from topi_ext.scalar import Int, known

from .. import host, kernel
from ..infer_shape import Type
from ..op import as_list, registered_ops
from . import extents, values, vocabulary
from .extents import Atom, Extent

#: A longer tensor is data, and its elements are not followed as extents.
MOST_FOLLOWED = 64

_serials = itertools.count()


def _no_value() -> None:
    return None


def _operator(op: str) -> Callable[["Node", Any], "Node"]:
    return lambda self, other: stock(op, self, like(self, other))


class Node:
    """A value: the result of `op` on `inputs`.

    Attributes
    ----------
    op : The name of an op of the plugin or of Relay, also under Relax; or ``"input"``,
        ``"constant"``, ``"tuple"``, ``"item"`` for a field of a tuple, ``"if"`` or ``"loop"``.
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
        self.op, self.inputs, self.attributes = op, list(inputs), dict(attributes or {})
        #: What the node was read from, which can be written again on other inputs.
        self.source = source
        #: Of a constant: computes its value, each time anew.
        self.read: Callable[[], Any] = _no_value
        #: The names of the model's layers that it stands for.
        self.layers: tuple[str, ...] = ()
        #: What a profile should say about it.
        self.note = ""
        #: Whether its dynamic extents have names in the host's IR, which must stay.
        self.pinned = False
        #: The symbols that only this node can tell: its own axes, or its elements.
        self.defines: list[Atom] = []
        #: Later nodes have higher ones.
        self.serial = next(_serials)
        self.readers: list[Node] = []
        self.type: Any = None
        self._typed_from: list[Any] | None = None
        self.learn(type)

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
        return self.read()

    @property
    def number(self) -> Any:
        """The value of a constant of one element; None for anything else."""
        single = self.op == "constant" and all(map(extents.is_one, self.shape))
        return self.value.item() if single else None

    @property
    def entries(self) -> Any:
        """As `value`; and of a tensor that follows from extents, an array of those."""
        if self.op == "extents":
            return values.objects(self.attributes["entries"], self.shape)
        return self.value

    @functools.cached_property
    def symbols(self) -> list[Atom]:
        """The symbols in its attributes. The nodes that tell them must run first."""
        return extents.symbols_in(extents.within(list(self.attributes.values())))

    @property
    def is_sized_by_itself(self) -> bool:
        """Whether any of its extents is known only once it runs."""
        symbols = extents.symbols_in(extents.within(axes_of(self.type)))
        return any(each.origin is self for each in symbols)

    def on(self, *inputs: "Node", **attributes: Any) -> "Node":
        """The same op on other inputs, with any `attributes` changed."""
        source = None if attributes else self.source
        return make(self.op, inputs, self.attributes | attributes, source)

    def learn(self, found: Any) -> None:
        """Take up what a type says. An extent that is None stays, or else is a new symbol."""
        axes = itertools.count()

        def extent(old: Int | None, new: Int | None) -> Int:
            axis = next(axes)
            if old is None and new is None:
                return self.define(extents.fresh(), axis=axis)
            stays = new is None or known(old) or (self.pinned and not known(new))
            return old if stays and old is not None else new

        def merged(old: Any, new: Any) -> Any:
            if isinstance(new, list):
                return list(map(merged, old or [None] * len(new), new))
            if new is None:
                return old
            olds = old.shape if old else [None] * new.rank
            shape = tuple(map(extent, olds, new.shape))
            stays = old and old.dtype == new.dtype and extents.same_shape(old.shape, shape)
            return old if stays else Type(shape, new.dtype)

        self.type = merged(self.type, found)

    def element(self, position: int) -> Extent:
        """An element of a tensor of integers, as a symbol."""
        for symbol in self.defines:
            if symbol.element == position:
                return extents.of_atom(symbol)
        return self.define(extents.fresh(signed=True), element=position)

    def define(self, symbol: Extent, axis: int | None = None, element: int | None = None) -> Extent:
        """Make a new `symbol` stand for an axis or an element of this node."""
        assert symbol.atom
        symbol.atom.origin, symbol.atom.axis, symbol.atom.element = self, axis, element
        self.defines.append(symbol.atom)
        return symbol

    def refresh(self) -> None:
        """Learn what the types of the inputs now say about this one."""
        types = [each.type for each in self.inputs]
        if self._typed_from is None or list(map(id, types)) != list(map(id, self._typed_from)):
            self._typed_from = types
            self.learn(infer(self)[0])

    def __neg__(self) -> "Node":
        return stock("negative", self)

    __add__, __sub__ = _operator("add"), _operator("subtract")
    __mul__, __truediv__ = _operator("multiply"), _operator("divide")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __repr__(self) -> str:
        return f"<Node {self.op}: {self.type}>"


def next_serial() -> int:
    """A number above the `serial` of all nodes so far, and below that of all later ones."""
    return next(_serials)


def name_layer(results: Iterable[Node | None], start: int, layer: str) -> None:
    """Name the nodes that `results` read, as far as they were made since serial `start`."""
    pending = [each for each in results if each]
    while pending:
        if (node := pending.pop()).serial > start and not node.layers:
            node.layers = (layer,)
            pending += node.inputs


def axes_of(found: Any) -> list[Int]:
    """The extents of a type, those of a tuple in a row. A symbol's `axis` counts in these."""
    if isinstance(found, list):
        return [extent for each in found for extent in axes_of(each)]
    return list(found.shape) if found else []


def static_part(found: Any) -> Any:
    """A type with None for each dynamic extent."""
    if isinstance(found, list):
        return list(map(static_part, found))
    return found and found.with_shape([n if known(n) else None for n in found.shape])


def infer(node: Node) -> tuple[Any, list[tuple[Any, str]]]:
    """The type that `node` has by its rule, if it has one, and the conditions of that rule."""
    op, types, attributes = node.op, [each.type for each in node.inputs], node.attributes
    if op in ("tuple", "item"):
        return types if op == "tuple" else types[0] and types[0][attributes["index"]], []
    has_rule = op in registered_ops() or vocabulary.has_rule(op)
    if not (has_rule and all(isinstance(each, Type) for each in types)):
        return None, []
    key, inferred = (
        (op, *map(_type_key, types), frozen(list(attributes.items()))),
        extents.current().types,
    )
    if key not in inferred:  # layers repeat
        inferred[key] = _by_rule(op, types, attributes)
    return inferred[key]


def _type_key(found: Type) -> tuple[Any, ...]:
    return found.dtype, *(n if known(n) else (id(n),) for n in found.shape)


def frozen(value: Any) -> Any:
    """An attribute as a key. Numbers go by their text, since -0.0 equals 0."""
    if type(value) in (int, str):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, Extent):
        return Extent, id(value)
    return type(value), hash(value) if isinstance(value, tvm.runtime.Object) else repr(value)


def _by_rule(op: str, types: list[Type], attributes: Any) -> tuple[Any, list[tuple[Any, str]]]:
    unknowns = kernel.Unknowns()
    result: Any
    if ours := registered_ops().get(op):
        result, conditions = ours.infer(
            unknowns.types(ours, types, attributes), attributes, limits=False
        )
    else:
        with requirements_of(op) as requirements:
            result, conditions = vocabulary.infer(op, types, attributes), requirements.deferred

    def normal(each: Type) -> Type:
        return each.with_shape(
            [None if unknowns.occur_in(n) else extents.of(n) for n in each.shape]
        )

    conditions = [x for x in conditions if not unknowns.occur_in(x[0])]
    if result is None or isinstance(result, Type):
        return result and normal(result), conditions
    return list(map(normal, result)), conditions


def make(
    op: str, inputs: Sequence[Node], attributes: Mapping[str, Any], source: Any = None
) -> Node:
    """A call of an op, or what it folds to."""
    node = Node(op, inputs, attributes, source=source)
    node.refresh()
    if node.type is None:
        node.learn(host.native().infer_stock(node))
    return folded(node) or node


def folded(node: Node) -> Node | None:
    """What `node` comes to without a kernel, as far as NumPy and the algebra of extents tell."""
    if node.op in ("ext.dynamic_slice", "ext.dynamic_split"):
        return _with_named_bounds(node)
    if node.op == "shape_of":
        return of_extents(node.inputs[0].shape, node.dtype)
    if node.op == "extents" and known(*node.attributes["entries"]):
        return of_extents(node.entries, node.dtype)
    if node.op in ("constant", "input") or node.type is None or not known(*axes_of(node.type)):
        return None
    if isinstance(node.type, Type) and 0 in node.shape and not _checks_its_inputs(node):
        return const(np.empty(node.shape, node.dtype))
    kinds = {each.op for each in node.inputs}
    if node.op not in values.OPS or not kinds <= {"constant", "extents"}:
        return None
    if "extents" in kinds and max(math.prod(x.shape) for x in as_list(node.type)) > MOST_FOLLOWED:
        return None
    found = values.compute(node.op, [x.entries for x in node.inputs], node.attributes, node.type)
    if found is None:
        return None
    pairs = zip(as_list(found), as_list(node.type), strict=True)
    fields = [of_extents(x, t.dtype) if x.dtype == object else const(x) for x, t in pairs]
    return pack(fields) if isinstance(found, list) else fields[0]


def _checks_its_inputs(node: Node) -> bool:
    ours = registered_ops().get(node.op)
    if ours is None:
        return False
    dynamic = not all(known(*each.shape) for each in node.inputs)
    return dynamic or ours.name == "ext.output" or bool(kernel.implementation_of(ours).checks)


def _with_named_bounds(node: Node) -> Node | None:
    """A slice or split whose bounds follow from extents needs no look at any data."""
    (data, *given), found = node.inputs, node.attributes
    if any(each.entries is None for each in given):
        return None
    lists = [tuple(each.entries.tolist()) for each in given]
    if node.op == "ext.dynamic_split":
        if not (found["infer"] or all(map(extents.is_natural, lists[0]))):
            return None
        defaults = registered_ops()["ext.split"].attributes
        return make("ext.split", [data], defaults | {"axis": found["axis"], "sizes": lists[0]})
    axes = lists[3] if found["axes"] is None else found["axes"]
    if not known(*lists[2], *axes):
        return None
    starts, ends, steps = (
        tuple(min(max(n, -FAR), FAR) if known(n) else n for n in each) for each in lists[:3]
    )
    bounds = {"starts": starts, "ends": ends, "steps": steps, "axes": axes, "onnx": found["onnx"]}
    return make("ext.slice", [data], bounds)


def stock(op: str, *inputs: Node, **attributes: Any) -> Node:
    """A call of a stock op, by its name and attributes in Relay."""
    return make(op, inputs, vocabulary.normalized(op, inputs and inputs[0].type, attributes))


def deferred(found: Type, read: Callable[[], np.ndarray], source: Any = None) -> Node:
    """A constant that is computed only if it is needed, and need not be kept."""
    node = Node("constant", type=found, source=source)
    node.read = read
    return node


def const(value: Any, dtype: str | None = None) -> Node:
    """A constant."""
    array = np.asarray(value, dtype)
    return deferred(Type(array.shape, array.dtype.name), lambda: array)


def copy_of(node: Node) -> Node:
    """Another node for the same constant or extents, which shares any memory."""
    copy = Node(node.op, [], node.attributes, node.type)
    copy.read = node.read
    return copy


def of_extents(entries: Any, dtype: str = "int64") -> Node:
    """The tensor of a list or an array of ints and extents."""
    is_array = isinstance(entries, np.ndarray)
    flat, shape = (
        (entries.ravel().tolist(), entries.shape) if is_array else (entries, [len(entries)])
    )
    if known(*flat):
        return const(np.array(flat, "int64").astype(dtype).reshape(shape))
    return make("extents", [], {"entries": tuple(flat), "shape": tuple(shape), "dtype": dtype})


def inputs_named(types: Mapping[str, Type]) -> list[Node]:
    """The inputs of a model. A dynamic extent is None, or a name that it shares with others."""
    named: dict[str, Extent] = {}
    made = []
    for name, declared in types.items():
        node, shape = Node("input", attributes={"name": name}), []
        for axis, extent in enumerate(declared.shape):
            if isinstance(extent, str) and extent not in named:
                named[extent] = node.define(extents.fresh(extent), axis=axis)
            shape.append(named[extent] if isinstance(extent, str) else extent)
        node.learn(declared.with_shape(shape))
        made.append(node)
    return made


def like(node: Node, value: Any) -> Node:
    """`value` as a node; a number or an array takes the dtype of `node`."""
    return value if isinstance(value, Node) else const(value, node.dtype)


def items(whole: Node) -> list[Node]:
    """The fields of a tuple."""
    if whole.op == "tuple":
        return list(whole.inputs)
    fields = enumerate(whole.type)
    return [Node("item", [whole], {"index": index}, found) for index, found in fields]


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


def reshape(data: Node, shape: Sequence[Int]) -> Node:
    """`data` in another shape. Two of these in a row are one, unless the first checks anything."""
    sources = [data]
    while (last := sources[-1]).op in vocabulary.RESHAPES and _keeps_its_size(last):
        sources.append(last.inputs[0])
    found = next((each for each in sources[::-1] if extents.same_shape(each.shape, shape)), None)
    return found or stock("reshape", sources[-1], newshape=tuple(shape), allowzero=True)


def _keeps_its_size(node: Node) -> bool:
    return node.pinned or extents.same(math.prod(node.shape), math.prod(node.inputs[0].shape))
