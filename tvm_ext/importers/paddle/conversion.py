"""Turns a program into a graph, op by op."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm

from relay_ops import Ragged
from relay_ops.arguments import integers
from relay_ops.graph import nodes
from relay_ops.graph.builder import building
from relay_ops.graph.nodes import Node
from relay_ops.graph.rewriting import Graph
from relay_ops.graph.rows import keeps_rows
from relay_ops.infer_shape import Type
from relay_ops.nested import rows_of

from .. import tensors
from . import ops  # noqa: F401  (the ops register their converters)
from .converters import CONVERTERS, PaddleOp, Value, value_named
from .program import Operation, Program, Variable

MAX_LEVELS = 16


def expect_supported(program: Program) -> None:
    """Refuse a program with ops that have no converter, naming them all."""
    kinds = [*(each.kind for each in program.operations), *program.nested_kinds]
    missing = collections.Counter(kind for kind in kinds if kind not in CONVERTERS)
    if missing:
        listed = ", ".join(f"{kind:.60} ({count})" for kind, count in sorted(missing.items()))
        raise tvm.error.OpNotImplemented(f"from_paddle: unsupported ops, with counts: {listed}")


def convert(
    program: Program,
    shapes: Mapping[str, Sequence[int]],
    return_lod: bool,
    weights: Mapping[str, np.ndarray] | None = None,
) -> Graph:
    """The graph of a program. Without `weights`, the parameters in use are its last inputs."""
    with building():
        values = {each.name: _declare(each, shapes) for each in program.parameters}
        parameters = list(values.values())
        values |= {name: nodes.const(each) for name, each in (weights or {}).items()}
        inputs: dict[str, Node] = {}
        for name in program.inputs:
            if name not in program.variables or name in values:
                raise ValueError(f"input {name} is not declared as a tensor of its own")
            values[name] = value = _declare(program.variables[name], shapes)
            inputs |= value.feed(name) if isinstance(value, Ragged) else {name: value}
        if strangers := sorted(set(shapes) - set(inputs)):
            raise ValueError(f"shape_dict names {strangers}, but the inputs are {list(inputs)}")
        for operation in program.operations:
            values |= _apply(operation, values)
        fields: list[Node] = []
        for value in (value_named(values, name) for name in program.outputs):
            levels = value.offsets if isinstance(value, Ragged) and return_lod else ()
            fields += [rows_of(value), *levels]
        graph = Graph(fields[0] if len(fields) == 1 else nodes.pack(fields), [*inputs.values()])
    graph.inputs += [each for each in parameters if each.readers]
    return graph


def _declare(variable: Variable, shapes: Mapping[str, Sequence[int]]) -> Any:
    def var(name: str, declared: Sequence[int], dtype: str) -> Node:
        sizes = [size if size >= 0 else None for size in declared]
        if name in shapes:
            given = list(integers("shape_dict", name, shapes[name]))
            tensors.expect_equal(f"the given and the saved shape of {name},", given, sizes)
            sizes = [a if a >= 0 else b for a, b in zip(given, sizes, strict=True)]
        tensors.expect_shape(sizes)
        return nodes.inputs_named({name: Type(sizes, dtype)})[0]

    name, levels = variable.name, 0 if variable.persistable else variable.levels
    if not 0 <= levels <= (MAX_LEVELS if variable.shape else 0):
        raise ValueError(f"input {name} of shape {variable.shape} cannot have {levels} LoD levels")
    data = var(name, variable.shape, variable.dtype)
    offsets = [var(f"{name}.lod{level}", [-1], "int64") for level in range(levels)]
    return Ragged(data, offsets) if offsets else data


def _apply(operation: Operation, values: Mapping[str, Value]) -> dict[str, Value]:
    """The values of the variables that an op sets."""
    converter, node = CONVERTERS[operation.kind], PaddleOp(operation, values)
    names = [name for slot in converter.outputs for name in operation.outputs.get(slot, ())]
    start = nodes.next_serial()
    try:
        result = converter.convert(node)
        results = [result] if isinstance(result, Value) else list(result)
        if node.unread:
            raise ValueError(f"inputs {sorted(node.unread)} are not supported")
        if len(results) != len(names):
            raise ValueError(f"it has {len(results)} results for {len(names)} variables")
        nodes.name_layer(map(rows_of, results), start, "".join(names[:1]))
        source = node.values(converter.lod_from)[0] if converter.lod_from else None
        return {name: _finish(each, source) for name, each in zip(names, results, strict=True)}
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"op {operation.kind} for {names}: {error}") from None


def _finish(result: Value, source: Value | None) -> Value:
    """Check the type of a result while its op is known, and give it the LoD that it keeps."""
    tensors.expect_shape(tensors.shape(result.data if isinstance(result, Ragged) else result))
    if isinstance(result, Ragged) or not isinstance(source, Ragged):
        return result
    return Ragged(result, source.offsets) if keeps_rows(result, source.data) else result
