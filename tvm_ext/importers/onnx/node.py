"""What a converter sees of a node, and the table of converters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import relay

from relay_ops.host import Expr
from relay_ops.infer_shape import Type
from relay_ops.relay.types import type_of


@dataclass(frozen=True)
class Node:
    """One ONNX node, with its inputs already in Relay.

    Attributes
    ----------
    op_type : Such as ``"MaxPool"``.
    inputs : An expression per input; None where an optional one is left out.
    attributes : Numbers, strings, tuples of them, and protos for tensors and graphs.
    outputs : How many outputs the node has.
    opset : The model's version of the standard ops.
    params : The weights that are not frozen into constants, by name.
    """

    op_type: str
    inputs: Sequence[Expr | None]
    attributes: Mapping[str, Any]
    outputs: int
    opset: int
    params: Mapping[str, Any]

    def input(self, index: int) -> Expr | None:
        """An optional input."""
        return self.inputs[index] if index < len(self.inputs) else None

    def type(self, index: int = 0) -> Type:
        """The shape and dtype of an input."""
        expr = self.input(index)
        found = None if expr is None else type_of(expr)
        if found is None:
            raise ValueError(f"input {index} must be a tensor")
        return found

    def argument(self, index: int, name: str = "") -> Any:
        """An input that older opsets gave as the attribute `name`; None if there is neither.

        A constant comes as a number or a list, anything else as its expression.
        """
        expr = self.input(index)
        if isinstance(expr, relay.Var) and expr.name_hint in self.params:
            return self.params[expr.name_hint].numpy().tolist()
        if isinstance(expr, relay.Constant):
            return expr.data.numpy().tolist()
        return self.attributes.get(name) if expr is None else expr

    def constant(self, index: int, name: str) -> Any:
        """As `argument`, for one that must be known before run time."""
        value = self.argument(index, name)
        if isinstance(value, relay.Expr):
            raise ValueError(f"{name} must be a constant")
        return value

    def required(self, name: str) -> Any:
        """An attribute that has no default."""
        if name not in self.attributes:
            raise ValueError(f"the attribute {name} is missing")
        return self.attributes[name]


#: Returns the node's output or a list of them, or None to leave the node to the next converter.
Converter = Callable[[Node], Any]

#: By domain and op type, the latest first.
CONVERTERS: dict[tuple[str, str], list[Converter]] = {}


def converter(*op_types: str, domain: str = "") -> Callable[[Converter], Converter]:
    """Decorator that makes `from_onnx` use a function for `op_types`, ahead of any other."""

    def register(function: Converter) -> Converter:
        place = function.__module__, function.__qualname__  # defining it again replaces it
        for key in ((domain, op_type) for op_type in op_types):
            others = [f for f in CONVERTERS.get(key, ()) if (f.__module__, f.__qualname__) != place]
            CONVERTERS[key] = [function, *others]
        return function

    return register
