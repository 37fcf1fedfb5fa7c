"""ONNX values as nested tuples, so that an exporter's idiom can be written down and matched."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ..onnx_file import graphs_in, subgraphs

#: The name of a value, or (op type, a term per input, a term per output of each subgraph).
Term = Any


@dataclass(frozen=True)
class Hole:
    """In a pattern, any term. All holes of one name take the same term."""

    name: str = ""


def producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """The producer of each value of `graph`."""
    return {name: node for node in graph.node for name in node.output}


def term_of(name: str, scope: Mapping[str, onnx.NodeProto], skipped: tuple[str, ...]) -> Term:
    """How the nodes in `scope` compute a value. Ops in `skipped` stand for their first input."""
    node = scope.get(name)
    if node is None or node.op_type == "Constant":
        return name
    if node.op_type in skipped:
        return term_of(node.input[0], scope, skipped)
    inner = [
        term_of(output.name, ChainMap(producers(graph), dict(scope)), skipped)
        for _, graph in sorted(subgraphs(node).items(), reverse=True)  # then, else
        for output in graph.output
    ]
    return (node.op_type, *(term_of(each, scope, skipped) for each in node.input), *inner)


class Matcher:
    """Matches terms of one graph. An int in a pattern is a constant that holds only that value."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._constants: dict[str, Any] = {}
        for each in graphs_in(graph):
            self._constants |= {tensor.name: tensor for tensor in each.initializer}
            self._constants |= {
                node.output[0]: onnx.helper.get_attribute_value(attribute)
                for node in each.node
                if node.op_type == "Constant"
                for attribute in node.attribute
            }

    def constant(self, term: Term) -> Any:
        """The NumPy value of a term; None unless it is a constant."""
        value = self._constants.get(term)
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        return None if value is None else np.asarray(value)

    def match(self, pattern: Any, term: Term) -> dict[str, Term] | None:
        """What fills the named holes; None if `term` does not have the form of `pattern`."""
        filled: dict[str, Term] = {}
        return filled if self._fits(pattern, term, filled) else None

    def _fits(self, pattern: Any, term: Term, filled: dict[str, Term]) -> bool:
        if isinstance(pattern, Hole):
            return not pattern.name or filled.setdefault(pattern.name, term) == term
        if isinstance(pattern, int):
            value = self.constant(term)
            return value is not None and bool(np.all(value == pattern))
        if isinstance(pattern, list):  # alternatives
            for each in pattern:
                if self._fits(each, term, trial := dict(filled)):
                    filled.update(trial)
                    return True
            return False
        if isinstance(pattern, tuple) and isinstance(term, tuple) and len(pattern) == len(term):
            return all(self._fits(*pair, filled) for pair in zip(pattern, term, strict=True))
        return bool(pattern == term)
