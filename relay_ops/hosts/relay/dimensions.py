"""Inputs that share a named dimension must agree on it, whichever executor runs the module."""

from collections.abc import Mapping, Sequence

import tvm
from tvm import relay

from topi_ext.scalar import known

from ...op import registered_ops
from .calls import make_call
from .types import from_relay


def with_checked_dimensions(
    mod: tvm.IRModule, declared: Mapping[str, Sequence[int | str]]
) -> tvm.IRModule:
    """`mod`, with each dynamic extent of an input checked against the first of the same name."""
    main, checked = mod["main"], {}
    first: dict[str, tuple[relay.Var, int]] = {}
    for var in (each for each in main.params if each.name_hint in declared):
        shape, value = from_relay(var.type_annotation).shape, var
        for axis, (name, extent) in enumerate(zip(declared[var.name_hint], shape, strict=False)):
            if known(extent) or not (name and isinstance(name, str)):
                continue
            other, other_axis = first.setdefault(name, (var, axis))
            if not other.same_as(var) or other_axis != axis:
                names = var.name_hint, other.name_hint, name
                attributes = {"axis": axis, "other_axis": other_axis, "names": names}
                value = make_call(registered_ops()["ext.same_extent"], [value, other], attributes)
                checked[var] = value
    if checked:
        body = relay.bind(main.body, checked)
        mod["main"] = relay.function.FunctionWithFields(main, body=body)
    return mod
