"""Attributes as Relay stores them.

`DictAttrs` cuts ints in lists to 32 bits, takes floats within 1e-9 for equal, and holds no None;
the text format loses some characters. Values that they would spoil are stored as
``"=" + repr(value)``, and such strings percent-encoded after a ``"%"``. Defaults are left out, so
that what was saved still loads after an op gains an attribute.
"""

import numbers
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import tvm

from ...attributes import flatten, parse, unflatten
from ...op import Op


def encode(op: Op, attributes: Mapping[str, Any]) -> tvm.ir.Attrs:
    """The attributes of a call."""
    flat = {key: _encode(op, key, each) for key, each in flatten(op, attributes).items()}
    return tvm.ir.make_node("DictAttrs", **flat)


def decode(op: Op, attrs: tvm.ir.Attrs | None) -> dict[str, Any]:
    """The inverse of `encode`, also after the call was printed and parsed."""
    stored = dict(attrs.items()) if attrs is not None else {}
    while "__dict__" in stored:  # each round through text adds a level
        stored = dict(stored["__dict__"].items())
    return unflatten(op, {str(key): _decode(each) for key, each in stored.items()})


def _encode(op: Op, name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_encode(op, name, each) for each in value]
    if isinstance(value, str):
        return value if re.fullmatch(r"[\w .+-]*", value, re.ASCII) else f"%{quote(value, safe='')}"
    if value is None or isinstance(value, bool | np.bool_):
        return f"={value}"
    if isinstance(value, numbers.Integral):
        return tvm.tir.IntImm("int32", int(value)) if abs(int(value)) < 2**31 else f"={int(value)}"
    if isinstance(value, numbers.Real):
        return f"={float(value)!r}"
    raise TypeError(f"{op.label}: attribute {name} cannot hold {value!r:.60}")


def _decode(value: Any) -> Any:
    if isinstance(value, tvm.ir.Array):
        return tuple(map(_decode, value))
    if isinstance(value, str):
        if value.startswith("%"):
            return unquote(value[1:])
        return parse(value[1:]) if value.startswith("=") else str(value)
    return int(value)
