"""Derives Relay's type relation, shape function and strategy from an op's definition."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tvm
from tvm import relay, te
from tvm.relay.op import OpPattern, OpStrategy
from tvm.relay.op import op as registry

from topi_ext.builder.lowering import Anchor, LoopNest
from topi_ext.compat import Target, Tensor
from topi_ext.scalar import dims

from ... import kernel
from ...host import Expr
from ...infer_shape import Type
from ...op import Op, as_list
from . import attrs, bridge, calls, hooks, templates
from .types import fields_of, from_relay, to_relay

_PATTERNS = {
    "epilogue": OpPattern.OUT_ELEMWISE_FUSABLE,
    "inline": OpPattern.INJECTIVE,
    "elementwise": OpPattern.BROADCAST,
    "none": OpPattern.OPAQUE,
    "view": OpPattern.OPAQUE,
}
_MOST_REMEMBERED = 4096
_inferred: dict[Any, Any] = {}
_registered: set[str] = set()


def register(op: Op) -> None:
    """Add `op` to Relay's registry, or bring its entry up to date."""
    if op.name not in _registered and op.name in tvm.ir.Op.list_op_names():
        raise ValueError(f"{op.name} is already a Relay op")
    _inferred.clear()
    own = hooks.attributes_of(op)
    if op.is_flexible:
        own["FTVMLegalize"] = functools.partial(_spread, op, own["FTVMLegalize"])
    _enter(op, op.name, ["inputs"] if op.is_flexible else op.inputs, own)
    templates.register(op)


def _spread(op: Op, legalize: Any, found: Any, args: Sequence[Expr], types: Any) -> Expr:
    """Legalize a call that takes a tuple to an op that takes its fields. See `calls`."""
    if legalize and (new := legalize(found, args, types)) is not None:
        return new
    inputs = calls.inputs_of(op, args)
    name, own = calls.spread_name(op, len(inputs)), hooks.attributes_of(op)
    _enter(op, name, [f"input{at}" for at in range(len(inputs))], own | {"FTVMLegalize": None})
    return relay.Call(relay.op.get(name), inputs, found, span=args[0].span)  # the call's is hidden


def _enter(op: Op, name: str, arguments: Sequence[str], own: Mapping[str, Any]) -> None:
    if name not in _registered:
        registry.register(name, op.__doc__ or "")
        for each in arguments:
            relay.op.get(name).add_argument(each, "Tensor", "")
        _registered.add(name)
    entry = relay.op.get(name)
    entry.set_num_inputs(len(arguments))
    entry.set_attrs_type_key("DictAttrs")
    in_tuple = op.is_flexible and name == op.name
    entry.add_type_rel(name, lambda types, found: _relation(op, types, found, in_tuple))

    def strategy(found: Any, inputs: Any, out_type: Any, target: Target) -> OpStrategy:
        return _strategy(op, attrs.decode(op, found), target)

    def shapes(found: Any, inputs: Sequence[Tensor], ranks: Sequence[Any]) -> list[Tensor]:
        return shape_function(op, attrs.decode(op, found), inputs, ranks)

    generic = tvm.target.override_native_generic_func(f"{name}_strategy")(strategy)
    reads = [any(op.reads_values)] if op.is_flexible else op.reads_values
    attributes = {
        "TOpPattern": _pattern(op),
        "TOpIsStateful": op.is_stateful,
        "TReshapeOp": op.fusion == "view",
        "TShapeDataDependent": [tvm.tir.IntImm("int32", each) for each in reads],
        "FShapeFunc": shapes,
        "FTVMStrategy": generic.generic_func_node,
    }
    for key, value in {**own, **attributes}.items():
        entry.reset_attr(key)
        if value is not None:
            entry.set_attr(key, value)


def _pattern(op: Op) -> int:
    """Nothing can be fused after the stand-ins of a checked op, except by a loop nest."""
    implementation = kernel.implementation_of(op)
    schedules = implementation.schedules.values()
    by_primitives = any(not isinstance(each, LoopNest | None) for each in schedules)
    if implementation.checks and (by_primitives or op.fusion in kernel.VANISHING):
        return OpPattern.OPAQUE
    return _PATTERNS[op.fusion]


def infer(op: Op, types: Sequence[Type], attributes: Mapping[str, Any]) -> Any:
    """The Relay type of a call."""
    result = kernel.result_types(op, types, attributes)
    fields = [to_relay(each) for each in as_list(result)]
    return fields[0] if isinstance(result, Type) else relay.TupleType(fields)


def _relation(op: Op, types: Sequence[Any], found: Any, in_tuple: bool) -> Any:
    # A build asks about each call some sixty times.
    question = tvm.runtime.convert([types, found])
    key = op, tvm.ir.structural_hash(question)
    if key in _inferred and tvm.ir.structural_equal(_inferred[key][0], question):
        return _inferred[key][1]
    types = fields_of(types[0]) if in_tuple else types
    if any(isinstance(each, tvm.ir.IncompleteType) for each in types):
        return None
    attributes = attrs.decode(op, found)
    for (name, _), each in zip(op.slots(len(types), attributes), types, strict=True):
        if not isinstance(each, relay.TensorType):
            raise TypeError(f"{op.label}: {name} must be a tensor, not {each}")
    if len(_inferred) > _MOST_REMEMBERED:
        _inferred.clear()
    answer = infer(op, list(map(from_relay, types)), attributes)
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


def _strategy(op: Op, attributes: Mapping[str, Any], target: Target) -> OpStrategy:
    """The strategy of one call."""
    anchor: Anchor
    key: tuple[Any, ...] | None

    def compute(_: Any, inputs: Sequence[Tensor], out_type: Any) -> list[Tensor]:
        nonlocal anchor, key
        allocated = [field.shape for field in fields_of(out_type)]
        anchor = kernel.apply(op, list(inputs), attributes, allocated)
        given, made = ([Type(dims(x), str(x.dtype)) for x in xs] for xs in (inputs, anchor.results))
        if key := templates.workload(op, given, made, attributes, target):
            templates.announce(key)
        if anchor.checks:
            anchor = dataclasses.replace(anchor, results=bridge.seal(op, anchor))
        return list(anchor.results)

    def schedule(_: Any, outputs: Sequence[Tensor], __: Target) -> te.Schedule:
        with target:
            knobs = templates.tuned_knobs(key, target) if key else {}
            return bridge.schedule(op, anchor, outputs, target, knobs)

    name = templates.task_name(op, kernel.backend_of(target))
    strategy = OpStrategy()
    strategy.add_implementation(compute, schedule, name)
    return strategy
