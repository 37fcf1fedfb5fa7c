"""Derives Relay's type relation, shape function and strategy from an op's definition."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import tvm
from tvm import relay, te
from tvm.relay.op import OpPattern, OpStrategy
from tvm.relay.op import op as registry

from topi_ext.compat import Target, Tensor
from topi_ext.lowering import Anchor, LoopNest

from .. import kernel
from ..infer_shape import Type
from ..op import Op, as_list
from . import attrs, bridge, layouts, legalize, templates
from .types import fields_of, from_relay, to_relay

_PATTERNS = {
    "epilogue": OpPattern.OUT_ELEMWISE_FUSABLE,
    "inline": OpPattern.INJECTIVE,
    "none": OpPattern.OPAQUE,
}
#: Above every stock implementation.
_PRIORITY = 100
_MOST_REMEMBERED = 4096
_inferred: dict[Any, Any] = {}


def register(op: Op) -> None:
    """Add `op` to Relay's registry."""
    if op.name in tvm.ir.Op.list_op_names():
        raise ValueError(f"{op.name} is already a Relay op")
    registry.register(op.name, op.__doc__ or "")
    entry = relay.op.get(op.name)
    entry.set_num_inputs(len(op.inputs))
    for name in op.inputs:
        entry.add_argument(name, "Tensor", "")
    entry.set_attrs_type_key("DictAttrs")
    entry.add_type_rel(op.name, lambda types, found: _relation(op, types, found))
    registry.register_pattern(op.name, _pattern(op))
    registry.register_stateful(op.name, False)
    registry.register_shape_func(
        op.name,
        op.reads_values,
        lambda found, inputs, ranks: shape_function(op, attrs.decode(op, found), inputs, ranks),
    )

    @tvm.target.override_native_generic_func(f"{op.name}_strategy")
    def strategy(found: Any, inputs: Any, out_type: Any, target: Target) -> OpStrategy:
        return add_implementation(OpStrategy(), op, attrs.decode(op, found), target)

    registry.register_strategy(op.name, strategy)
    templates.register(op)
    layouts.register(op)
    legalize.register(op)


def _pattern(op: Op) -> int:
    """Nothing can be fused behind the stand-ins of a checked op, except by a loop nest."""
    implementation = kernel.implementation_of(op)
    schedules = implementation.schedules.values()
    by_primitives = any(not isinstance(each, LoopNest | None) for each in schedules)
    if implementation.checks and (by_primitives or op.fusion == "inline"):
        return OpPattern.OPAQUE
    return _PATTERNS[op.fusion]


def infer(op: Op, types: Sequence[Type], attributes: Mapping[str, Any]) -> Any:
    """The Relay type of a call."""
    result, _ = op.infer(kernel.Unknowns().types(op, types), attributes)
    fields = [to_relay(each) for each in as_list(result)]
    return fields[0] if isinstance(result, Type) else relay.TupleType(fields)


def _relation(op: Op, types: Sequence[Any], found: Any) -> Any:
    # A build asks about each call some sixty times.
    question = tvm.runtime.convert([types, found])
    key = op, tvm.ir.structural_hash(question)
    if key in _inferred and tvm.ir.structural_equal(_inferred[key][0], question):
        return _inferred[key][1]
    if any(isinstance(each, tvm.ir.IncompleteType) for each in types):
        return None
    for name, each in zip(op.inputs, types, strict=True):
        if not isinstance(each, relay.TensorType):
            raise TypeError(f"{op.label}: {name} must be a tensor, not {each}")
    if len(_inferred) > _MOST_REMEMBERED:
        _inferred.clear()
    answer = infer(op, list(map(from_relay, types)), attrs.decode(op, found))
    _inferred[key] = question, answer
    return answer


def shape_function(
    op: Op, attributes: Mapping[str, Any], inputs: Sequence[Tensor], ranks: Sequence[Any]
) -> list[Tensor]:
    """The tensors that hold the output shapes at run time."""
    # Relay inlines what other shape functions compute, which an extern op cannot read: so copy.
    copies = [
        te.compute(tensor.shape, lambda *index: tensor(*index), "input") if tensor.shape else None
        for tensor in inputs
    ]

    def body(buffers: Sequence[Any], outputs: Sequence[Any]) -> Any:
        given = iter(buffers)
        sources = [None if copy is None else next(given) for copy in copies]
        return kernel.shape_function(op, sources, attributes, outputs)

    shapes = [(int(rank),) if int(rank) else () for rank in ranks]
    present = [copy for copy in copies if copy is not None]
    return as_list(te.extern(shapes, present, body, name="shape", dtype=["int64"] * len(shapes)))


def add_implementation(
    strategy: OpStrategy, op: Op, attributes: Mapping[str, Any], target: Target
) -> OpStrategy:
    """Add the kernel of `op` to the strategy of one call."""
    anchor: Anchor
    key: tuple[Any, ...] | None

    def compute(_: Any, inputs: Sequence[Tensor], out_type: Any) -> list[Tensor]:
        nonlocal anchor, key
        allocated = [field.shape for field in fields_of(out_type)]
        anchor = kernel.apply(op, list(inputs), attributes, allocated)
        if key := templates.workload(op, anchor.inputs, anchor.results, attributes, target):
            templates.announce(key)
        if anchor.checks:
            anchor = dataclasses.replace(anchor, results=bridge.seal(op, anchor))
        return list(anchor.results)

    def schedule(_: Any, outputs: Sequence[Tensor], __: Target) -> te.Schedule:
        with target:
            knobs = templates.tuned_knobs(key, target) if key else {}
            return bridge.schedule(op, anchor, outputs, target, knobs)

    name = templates.task_name(op, kernel.backend_of(target))
    strategy.add_implementation(compute, schedule, name, _PRIORITY)
    return strategy
