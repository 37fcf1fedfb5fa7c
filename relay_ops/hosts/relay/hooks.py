"""An op's hooks, as the attributes that Relay's passes look for."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tvm
from tvm import relay, te
from tvm.relay.transform import mixed_precision
from tvm.relay.transform.infer_layout_utils import InferCorrectLayoutOutput

from topi_ext.scalar import dims, known, te_shape

from ... import kernel
from ...host import Expr
from ...infer_shape import TOO_LARGE, Type
from ...op import Op, as_list
from . import attrs
from .calls import inputs_of, make_call
from .types import fields_of, from_relay

_CONVERSIONS = {
    "always": mixed_precision.MIXED_PRECISION_ALWAYS,
    "follow": mixed_precision.MIXED_PRECISION_FOLLOW,
    "never": mixed_precision.MIXED_PRECISION_NEVER,
}


def attributes_of(op: Op) -> dict[str, Callable[..., Any] | None]:
    """The function for each attribute that a hook may set; None where `op` has none."""
    has = op.hooks.get
    functions = {
        "FPrimalGradient": has("gradient") and _gradient,
        "FInferCorrectLayout": has("layout") and _infer_layout,
        "FTVMConvertOpLayout": has("declared_layout") and _convert_layout,
        "FTVMMixedPrecisionConversionType": _conversion,
        "FTVMFakeQuantizationToInteger": has("quantized") and _to_integer,
        "FTVMLegalize": (has("legalize") or op.fusion in kernel.VANISHING) and _legalize,
    }
    return {key: functools.partial(each, op) if each else None for key, each in functions.items()}


def _keywords(op: Op, found: Any) -> dict[str, Any]:
    return op.arrange([], attrs.decode(op, found))[1]


def _gradient(op: Op, call: relay.Call, seed: Expr) -> list[Expr]:
    arguments, keywords = op.arrange(inputs_of(op, call.args), attrs.decode(op, call.attrs))
    given = as_list(op.hooks["gradient"](seed, call, *arguments, **keywords))
    pairs = zip(arguments, [*given, *[None] * len(arguments)], strict=False)
    found = [relay.zeros_like(x) if dx is None else dx for x, dx in pairs if x is not None]
    return [relay.Tuple(found)] if op.is_flexible else found


def _conversion(op: Op, call: relay.Call, dtype: str) -> list[Any]:
    rule = op.hooks.get("mixed_precision")
    answer = rule(dtype, **_keywords(op, call.attrs)) if rule else "follow"
    if answer not in _CONVERSIONS:
        raise ValueError(f"{op.label}: mixed_precision gave {answer!r}, none of {[*_CONVERSIONS]}")
    return [_CONVERSIONS[answer], dtype, dtype]


def _to_integer(op: Op, call: relay.Call, affine_types: Mapping[Expr, Any]) -> list[Any]:
    first = inputs_of(op, call.args)[0]
    data = from_relay(relay.transform.InferTypeLocal(first))
    return list(op.hooks["quantized"](call, data, affine_types[first], **_keywords(op, call.attrs)))


def _legalize(op: Op, found: Any, args: Sequence[Expr], types: Sequence[Any]) -> Expr | None:
    inputs, attributes = inputs_of(op, args), attrs.decode(op, found)
    arguments, keywords = op.arrange(inputs, attributes)
    if "legalize" in op.hooks and (new := op.hooks["legalize"](*arguments, **keywords)) is not None:
        new = new.astuple() if isinstance(new, relay.TupleWrapper) else new
        return new if isinstance(new, relay.Call) else relay.copy(new)  # Relay insists on a call
    if op.fusion in kernel.VANISHING and _has_assertions(op, types, attributes):
        alone = relay.annotation.stop_fusion
        return alone(make_call(op, list(map(alone, inputs)), attributes))
    return None


def _has_assertions(op: Op, types: Sequence[Any], attributes: Mapping[str, Any]) -> bool:
    """Whether only the op's own kernel would check its inputs, so that it must not be inlined.

    Relay runs no shape function for a static output, such as that of a split into given sizes.
    """
    inputs = [from_relay(field) for each in types[:-1] for field in fields_of(each)]
    if op.name.startswith("ext.") and all(known(*each.shape) for each in inputs):
        return False
    tensors = [te.placeholder(te_shape(each.shape), each.dtype) for each in inputs]
    results = [from_relay(each).shape for each in fields_of(types[-1])]
    assertions = kernel.apply(op, tensors, attributes, results).assertions
    return any(TOO_LARGE not in message for _, message in assertions)


def _name(given: Sequence[Any] | None) -> str:
    return given[0].name if given and given[0] is not None else ""


def _infer_layout(
    op: Op, found: Any, new: Any, old: Any, types: Sequence[Any]
) -> InferCorrectLayoutOutput:
    """Only the first input and the results change their layout."""
    inputs = [from_relay(field) for each in types for field in fields_of(each)]
    attributes, keywords, data = attrs.decode(op, found), _keywords(op, found), inputs[0]
    outputs = len(as_list(kernel.result_types(op, inputs, attributes)))
    layout, was, now = _name(old), _name(old), _name(new)
    if declared := op.hooks["declared_layout"]:
        layout = declared(data, **keywords)
    elif not (layout.isalpha() and len(layout) == data.rank):  # unknown, or blocked already
        layout = ""
    related = sorted(filter(str.isupper, now)) == sorted(filter(str.isupper, was))
    changed = layout and layout == was != now and related
    if changed and (moved := op.hooks["layout"](data, was, now, **keywords)) is not None:
        layout, found = now, attrs.encode(op, attributes | moved)
    chosen = tvm.tir.layout(layout) if layout else None
    others = list(old[1:]) if old else [None] * (len(inputs) - 1)
    return InferCorrectLayoutOutput([chosen, *others], [chosen] * outputs, found)


def _convert_layout(
    op: Op, found: Any, args: Sequence[Any], tensors: Sequence[Any], wanted: Sequence[Any]
) -> Any:
    data, keywords = Type(dims(tensors[0]), str(tensors[0].dtype)), _keywords(op, found)
    old = op.hooks["declared_layout"](data, **keywords)
    moved = op.hooks["layout"](data, old, str(wanted[0]), **keywords)
    return make_call(op, inputs_of(op, args), attrs.decode(op, found) | (moved or {}))
