"""Relax's stock ops, under the names and attributes that the pipeline knows from Relay."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, topi

from topi_ext.compat import Analyzer, loads_in, tir
from topi_ext.scalar import as_expr, fold, known

from ...graph import extents, vocabulary
from ...graph.nodes import Node
from ...host import Expr
from ...rewrite import adopt, layers
from . import blocks, compound
from .types import has_shape, spelled, to_relax

#: Relay's name for each op of Relax that has another.
_RENAMED = {
    "astype": "cast",
    "concat": "concatenate",
    "matmul": "nn.matmul",
    "nn.attention_bias": "nn.attention",
    "nn.layer_norm": "nn.layer_norm_over_axes",
    "nn.leakyrelu": "nn.leaky_relu",
    "permute_dims": "transpose",
    **dict.fromkeys(("expand_dims", "flatten", "nn.batch_flatten", "squeeze"), "reshape"),
}
#: The ops whose arguments, after the first, are no tensors.
_OF_ONE_TENSOR = (
    *("broadcast_to", "clip", "image.resize2d", "image.resize3d", "reshape", "strided_slice"),
)
_READABLE = {
    *vocabulary.ELEMENTWISE,
    *vocabulary.REDUCTIONS,
    *adopt.POOLS,
    *layers.CONVOLUTIONS,
    *compound.OPS,
    *_OF_ONE_TENSOR,
    *("nn.batch_norm", "nn.dropout", "nn.log_softmax", "nn.matmul", "nn.pad", "nn.prelu"),
    *("concatenate", "nn.softmax", "split", "take", "transpose"),
}


class Call(NamedTuple):
    """A call as Relay would have it. An input is an expression, or a number of the first's type."""

    op: str
    inputs: Sequence[Any]
    attributes: dict[str, Any]
    #: The call itself, if it takes the same inputs.
    source: Expr | None = None


def read(mod: tvm.IRModule, call: Expr) -> Call | None:
    """What `call` computes, if the pipeline has words for that."""
    if found := blocks.called(mod, call):
        return _lowered(*found)
    name = blocks.op_name(call).removeprefix("relax.")
    name = _RENAMED.get(name, name)
    if name not in _READABLE:
        return None
    inputs = list(call.args)
    if name == "concatenate" and isinstance(inputs[0], relax.Tuple):
        inputs = list(inputs[0].fields)
    elif name in _OF_ONE_TENSOR:
        if any(isinstance(each, relax.Var) for each in inputs[1:]):
            return None
        inputs = inputs[:1]
    if (attributes := _attributes(name, call)) is None:
        return None
    if name == "nn.pad":
        widths = attributes["pad_width"]
        return _padded(inputs[0], widths[::2], widths[1::2], attributes["pad_value"])
    return Call(name, inputs, attributes, call)


def _attributes(name: str, call: Expr) -> dict[str, Any] | None:
    if name in ("broadcast_to", "reshape") and not has_shape(call.ty):
        return None
    if name == "reshape":
        return {"newshape": _python(call.ty.shape.values), "allowzero": True}
    if name == "broadcast_to":
        return {"shape": _python(call.ty.shape.values)}
    if name == "strided_slice":
        axes, begin, end, *steps = (_python(each.fields) for each in call.args[1:])
        return {"axes": axes, "begin": begin, "end": end, "strides": steps and steps[0]}
    if name == "clip":
        low, high = bounds = _python(call.args[1:])
        given = all(isinstance(each, int | float) for each in bounds)
        return {"a_min": low, "a_max": high} if given else None
    fields = type(call.attrs).__tvm_ffi_type_info__.fields if call.attrs else ()
    found = {each.name: _python(getattr(call.attrs, each.name)) for each in fields}
    if name in adopt.POOLS:
        return found | {"keep_last": False}
    if name.startswith("image."):
        # Here "round" takes ties to even, and only asymmetric coordinates have ties.
        rule = found["rounding_method"], found["coordinate_transformation_mode"]
        ties = found["method"] == "nearest_neighbor" and rule == ("round", "asymmetric")
        return None if ties else found | {"size": _python(call.args[1].values)}
    unlike = {
        "concatenate": found.get("axis") is None,
        "nn.batch_norm": found.get("training"),
        "nn.pad": found.get("pad_mode") != "constant",
    }
    added: dict[str, dict[str, Any]] = {
        "nn.matmul": {"transpose_a": False, "transpose_b": False},
        "split": {"uneven": True},
        "take": {"batch_dims": 0},
    }
    return None if unlike.get(name) else found | added.get(name, {})


def _python(value: Any) -> Any:
    if isinstance(value, str | tvm.DataType):
        return str(value)
    if isinstance(value, tir.FloatImm):
        return value.value
    return tuple(map(_python, value)) if hasattr(value, "__len__") else fold(value)


def _padded(data: Expr, before: Sequence[int], after: Sequence[int], value: float) -> Call | None:
    widths = tuple(zip(before, after, strict=True))
    exact = "float" in str(data.ty.dtype) or abs(value) < 2**53
    attributes = {"pad_width": widths, "pad_mode": "constant"}
    return Call("nn.pad", [data, value], attributes) if exact else None


def _lowered(function: Any, arguments: Sequence[Expr]) -> Call | None:
    """Relax's ONNX importer makes TIR of Clip and Pad at once.

    The arguments of the TOPI function are guessed from its block, and must give that TIR again.
    """
    found = blocks.blocks_of(function)
    if not found or len(found) > 1 or not all(has_shape(each.ty) for each in arguments):
        return None
    if not isinstance(store := found[0].body, tir.BufferStore) or not loads_in(store.value):
        return None

    def gives_it(compute: Any, *given: Any) -> bool:
        scratch = relax.BlockBuilder()
        with scratch.testing_scope([]):
            symbol = scratch.call_te(compute, *given).args[0]
        return bool(tvm_ffi.structural_equal(scratch.get()[symbol], function, map_free_vars=True))

    value = store.value
    if isinstance(value, tir.Max | tir.Min):
        name = "maximum" if isinstance(value, tir.Max) else "minimum"
        inputs = [*arguments, *[_python(value.b)] * isinstance(value.b, tir.FloatImm)]
        alike = len(inputs) == 2 and len({str(each.ty.dtype) for each in arguments}) == 1
        return Call(name, inputs, {}) if alike and gives_it(getattr(topi, name), *inputs) else None
    if not blocks.op_name(value).endswith(".if_then_else") or len(arguments) != 1:
        return None
    (data,), (load, *_), fill = arguments, loads_in(value), _python(value.args[2])
    if not isinstance(fill, int | float) or len(load.indices) != len(store.indices):
        return None
    before = _differences(store.indices, load.indices)
    added = _differences(store.buffer.shape, load.source.shape)
    if not known(*before, *added):
        return None
    after = np.subtract(added, before).tolist()
    is_pad = gives_it(topi.nn.pad, data, before, after, fill)
    return _padded(data, before, after, fill) if is_pad else None


def _differences(a: Sequence[Expr], b: Sequence[Expr]) -> list[Any]:
    return [fold(Analyzer().simplify(x - y)) for x, y in zip(a, b, strict=True)]


def write(node: Node, inputs: Sequence[Expr]) -> Expr:
    """The call of a stock op that `node` stands for, on `inputs`."""
    found = {key: list(x) if isinstance(x, tuple) else x for key, x in node.attributes.items()}
    arguments = [relax.Tuple(list(inputs))] if node.op == "concatenate" else inputs
    if (source := node.source) is not None:
        return relax.Call(source.op, [*arguments, *source.args[len(arguments) :]], source.attrs)
    if node.op in vocabulary.RESHAPES:
        return relax.op.reshape(inputs[0], to_relax(spelled(node.type)).shape)
    if node.op == "clip":
        return relax.op.clip(inputs[0], found["a_min"], found["a_max"])
    if node.op == "nn.dense":
        return relax.op.linear(*inputs)
    if node.op == "nn.pad":
        widths = np.ravel(found["pad_width"]).tolist()
        return relax.op.nn.pad(inputs[0], widths, "constant", float(node.inputs[1].number))
    if node.op == "broadcast_to":
        return relax.op.broadcast_to(inputs[0], to_relax(spelled(node.type)).shape)
    if node.op == "extents":
        listed = relax.ShapeExpr([as_expr(extents.spelled(each)) for each in found["entries"]])
        return relax.op.reshape(relax.op.shape_to_tensor(listed), node.shape).astype(node.dtype)
    name = next((theirs for theirs, ours in _RENAMED.items() if ours == node.op), node.op)
    make = functools.reduce(getattr, name.split("."), relax.op)
    return make(
        *arguments, **{k: v for k, v in found.items() if k not in ("batch_dims", "exclude")}
    )
