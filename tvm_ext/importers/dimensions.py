"""Inputs that share a named dimension must agree on it, whichever executor runs the module."""

from collections.abc import Mapping, Sequence

import tvm
from tvm import relay

from relay_ops.hosts.relay.types import from_relay
from relay_ops.ops.copy.views import same_extent_op
from topi_ext.scalar import known


def with_checked_dimensions(
    mod: tvm.IRModule, declared: Mapping[str, Sequence[int | str]]
) -> tvm.IRModule:
    """`mod`, with each dynamic extent of an input checked against the first of the same name."""
    main, checked = mod["main"], {}
    first: dict[str, tuple[relay.Var, int]] = {}
    for var in (each for each in main.params if each.name_hint in declared):
        shape, value = from_relay(var.type_annotation).shape, var
        for axis, (name, extent) in enumerate(zip(declared[var.name_hint], shape, strict=False)):
            # Some exporters write "?" or "None" for every extent that they do not know.
            if known(extent) or name in ("", "?", "None", "-1") or not isinstance(name, str):
                continue
            other, other_axis = first.setdefault(name, (var, axis))
            if not other.same_as(var) or other_axis != axis:
                names = var.name_hint, other.name_hint, name
                value = same_extent_op(value, other, axis=axis, other_axis=other_axis, names=names)
                checked[var] = value
    if checked:
        body = relay.bind(main.body, checked)
        mod["main"] = relay.function.FunctionWithFields(main, body=body)
    return mod
