"""What a converter sees of a node, and the table of converters."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from relay_ops import host
from relay_ops.graph.nodes import Node
from relay_ops.infer_shape import Type
from topi_ext.scalar import Int

from .. import tensors

#: The built-in converters follow ONNX's definitions up to this opset.
NEWEST_OPSET = 29


@dataclass(frozen=True)
class OnnxNode:
    """One ONNX node, with its inputs already converted.

    Attributes
    ----------
    op_type : Such as ``"MaxPool"``.
    inputs : A node of the graph per input; None where an optional one is left out. On TVM 0.19,
        a user's converter gets Relay expressions.
    attributes : Numbers, strings, tuples of them, and protos for tensors and graphs.
    outputs : How many outputs the node has.
    opset : The model's version of the standard ops.
    params : The constant for each weight that is not frozen.
    name : The node's name in the model.
    enter : ``enter(graph, inputs)`` gives the outputs of a graph among the attributes.
    """

    op_type: str
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]
    outputs: int
    opset: int
    params: Mapping[Node, Node]
    name: str = ""
    enter: Any = None

    def input(self, index: int) -> Any:
        """An optional input."""
        return self.inputs[index] if index < len(self.inputs) else None

    def type(self, index: int = 0) -> Type:
        """The shape and dtype of an input."""
        expr = self.input(index)
        found = None if expr is None else host.current().type_of(expr)
        if found is None:
            raise ValueError(f"input {index} must be a tensor")
        return found

    def known(self, index: int) -> Any:
        """As `input`, with a weight as a constant even if it is not frozen."""
        return self.params.get(expr := self.input(index), expr)

    def argument(self, index: int, name: str = "") -> Any:
        """An input that older opsets gave as the attribute `name`; None if there is neither.

        A constant comes as a number or a list, anything else as its expression.
        """
        if (expr := self.known(index)) is None:
            return self.attributes.get(name)
        value = expr.value if isinstance(expr, Node) else host.current().value_of(expr)
        return expr if value is None else value.tolist()

    def integers(self, index: int, name: str = "") -> list[Int] | None:
        """As `argument`, for a short list: ints, or extents where they are dynamic."""
        expr = self.known(index)
        if expr is not None:
            return tensors.elements(expr)
        value = self.attributes.get(name)
        return None if value is None else [value] if isinstance(value, int) else list(value)

    def constant(self, index: int, name: str) -> Any:
        """As `argument`, for one that must be known before run time."""
        value = self.argument(index, name)
        if host.current().is_expr(value):
            raise ValueError(f"{name} must be a constant")
        return value

    def required(self, name: str) -> Any:
        """An attribute that has no default."""
        if name not in self.attributes:
            raise ValueError(f"the attribute {name} is missing")
        return self.attributes[name]

    def choice(self, name: str, choices: Sequence[Any]) -> Any:
        """An attribute that must be one of `choices`, and by default is the first."""
        if (value := self.attributes.get(name, choices[0])) not in choices:
            listed = ", ".join(map(repr, choices))
            raise ValueError(f"{name}={value!r} is not supported, only {listed}")
        return value


#: Returns the node's output or a list of them, or None to leave the node to the next converter.
Convert = Callable[[OnnxNode], Any]


@dataclass(frozen=True)
class Converter:
    """A function, and what it states that it honours; see `converter`."""

    convert: Convert
    opsets: range | None
    attributes: frozenset[str] | None
    inputs: int | None

    @property
    def is_built_in(self) -> bool:
        """Whether it is the plugin's own."""
        return self.convert.__module__.startswith("tvm_ext.")


#: By domain and op type, the latest first.
CONVERTERS: dict[tuple[str, str], list[Converter]] = {}


def converter(
    *op_types: str,
    domain: str = "",
    opsets: range | None = None,
    attributes: Collection[str] | None = None,
    inputs: int | None = None,
) -> Callable[[Convert], Convert]:
    """Decorator that makes `from_onnx` use a function for `op_types`, before any other.

    A node outside what is stated here goes to the next converter, or is refused by name.

    Parameters
    ----------
    opsets : The versions of `domain` that it honours, and so any later one that left the op alone.
    attributes : The names of the attributes that it honours.
    inputs : How many inputs it reads.
    """
    if isinstance(attributes, str) or not (
        opsets is None or (isinstance(opsets, range) and opsets)
    ):
        raise TypeError("converter: attributes must list names, and opsets be a range of versions")
    names = None if attributes is None else frozenset(attributes)

    def place(function: Convert) -> tuple[str, str]:
        return function.__module__, function.__qualname__

    def register(function: Convert) -> Convert:
        for key in ((domain, op_type) for op_type in op_types):
            # Defining it again replaces it.
            others = [c for c in CONVERTERS.get(key, ()) if place(c.convert) != place(function)]
            CONVERTERS[key] = [Converter(function, opsets, names, inputs), *others]
        return function

    return register


def standard(op_types: str, attributes: str = "", since: int = 1) -> Callable[[Convert], Convert]:
    """`converter`, for ops of ONNX's own domain, with names separated by spaces."""
    opsets = range(since, NEWEST_OPSET + 1)
    return converter(*op_types.split(), opsets=opsets, attributes=attributes.split())


def microsoft(op_types: str, attributes: str = "", *, inputs: int | None) -> Callable[..., Convert]:
    """As `standard`, for ops of ONNX Runtime's domain, whose inputs no schema counts."""
    stated: dict[str, Any] = {"attributes": attributes.split(), "inputs": inputs}
    return converter(*op_types.split(), domain="com.microsoft", opsets=range(1, 2), **stated)
