"""Turns a program into a Relay module, op by op."""

import collections
from collections.abc import Mapping, Sequence

import tvm
from tvm import relay

from relay_ops import Ragged
from relay_ops.arguments import integers
from relay_ops.hosts.relay.rows import keeps_rows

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
    program: Program, shapes: Mapping[str, Sequence[int]], return_lod: bool
) -> tvm.IRModule:
    """The module whose main takes the program's inputs, then the parameters that it uses."""
    values = {each.name: _declare(each, shapes) for each in program.parameters}
    weights = list(values.values())
    inputs: dict[str, relay.Var] = {}
    for name in program.inputs:
        if name not in program.variables or name in values:
            raise ValueError(f"input {name} is not declared as a tensor of its own")
        values[name] = value = _declare(program.variables[name], shapes)
        inputs |= value.feed(name) if isinstance(value, Ragged) else {name: value}
    if strangers := sorted(set(shapes) - set(inputs)):
        raise ValueError(f"shape_dict names {strangers}, but the inputs are {list(inputs)}")
    for operation in program.operations:
        values |= _apply(operation, values)
    fields = []
    for value in (value_named(values, name) for name in program.outputs):
        ragged = isinstance(value, Ragged)
        fields += [value.data, *(value.offsets if return_lod else ())] if ragged else [value]
    body = fields[0] if len(fields) == 1 else relay.Tuple(fields)
    used = set(relay.analysis.free_vars(body))
    function = relay.Function([*inputs.values(), *(w for w in weights if w in used)], body)
    return relay.transform.InferType()(tvm.IRModule.from_expr(function))


def _declare(variable: Variable, shapes: Mapping[str, Sequence[int]]) -> Value:
    def var(name: str, declared: Sequence[int], dtype: str) -> relay.Var:
        extents = [size if size >= 0 else relay.Any() for size in declared]
        if name in shapes:
            given = list(integers("shape_dict", name, shapes[name]))
            tensors.expect_equal(f"the given and the saved shape of {name},", given, extents)
            extents = [a if a >= 0 else b for a, b in zip(given, extents, strict=True)]
        tensors.expect_shape(extents)
        return relay.var(name, shape=extents, dtype=dtype)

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
    try:
        result = converter.convert(node)
        results = [result] if isinstance(result, Value) else list(result)
        if node.unread:
            raise ValueError(f"inputs {sorted(node.unread)} are not supported")
        if len(results) != len(names):
            raise ValueError(f"it has {len(results)} results for {len(names)} variables")
        source = node.values(converter.lod_from)[0] if converter.lod_from else None
        return {name: _finish(each, source) for name, each in zip(names, results, strict=True)}
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"op {operation.kind} for {names}: {error}") from None
    except tvm.TVMError as error:
        raise ValueError(f"op {operation.kind} for {names}: Relay refuses its types") from error


def _finish(result: Value, source: Value | None) -> Value:
    """Check the type of a result while its op is known, and give it the LoD that it keeps."""
    tensors.expect_shape(tensors.shape(result.data if isinstance(result, Ragged) else result))
    if isinstance(result, Ragged) or not isinstance(source, Ragged):
        return result
    return Ragged(result, source.offsets) if keeps_rows(result, source.data) else result
