"""Stock Relay's pools, split and strided_slice, read as the plugin's ops with the same result."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tvm
from tvm import relay
from tvm.relay.op import OpStrategy

from topi_ext.bounds import FAR
from topi_ext.checks import requirements_of
from topi_ext.compat import Target, Tensor
from topi_ext.scalar import dims, known, provably_equal
from topi_ext.window import Window

from ..equivalents import Equivalent, pool_of
from ..infer_shape import MAX_RANK, Type, expect_supported
from ..op import as_list, registered_ops
from ..ops import slicing
from . import attrs, register
from .graph import op_name
from .types import fields_of, from_relay


def _ints(values: Any) -> tuple[int, ...]:
    return tuple(map(int, values)) if isinstance(values, tvm.ir.Array) else (int(values),)


def _per_axis(values: Any, rank: int) -> tuple[int, ...]:
    listed = _ints(values)
    return listed * rank if len(listed) == 1 else listed


def _windowed(kind: str, rank: int, found: Any) -> Equivalent:
    pads, ceil = _per_axis(found.padding, rank), bool(found.ceil_mode)
    window = Window(
        kernel=_per_axis(found.pool_size, rank),
        strides=_per_axis(found.strides, rank),
        padding=pads * 2 if len(pads) == rank else pads,
        dilation=_per_axis(found.dilation, rank),
        ceil_mode=ceil,
        keep_last=ceil,
        layout=str(found.layout),
    )
    return pool_of(kind, window, kind == "avg" and bool(found.count_include_pad))


def _adaptive(kind: str, rank: int, found: Any) -> Equivalent:
    sizes = _per_axis(found.output_size, rank) if len(found.output_size) else (-1,) * rank
    return pool_of(kind, Window(output_size=sizes, layout=str(found.layout)))


def _global(kind: str, found: Any) -> Equivalent:
    return pool_of(kind, Window(output_size=(1, 1), layout=str(found.layout)))


def _split(found: Any) -> Equivalent:
    where = found.indices_or_sections
    chosen = {"cuts": _ints(where)} if isinstance(where, tvm.ir.Array) else {"sections": int(where)}
    return slicing.split, slicing.split.attributes | chosen | {"axis": int(found.axis)}


def _strided_slice(found: Any) -> Equivalent:
    starts, ends, steps = (_ints(each) for each in (found.begin, found.end, found.strides))
    count = max(map(len, (starts, ends, steps))) if found.axes is None else len(found.axes)
    steps = (*steps, *[1] * count)[:count]
    if found.slice_mode == "size":
        steps = (1,) * count
        ends = tuple(
            FAR if size < 0 else start + size for start, size in zip(starts, ends, strict=False)
        )
    starts += tuple(0 if step > 0 else FAR for step in steps[len(starts) :])
    ends += tuple(FAR if step > 0 else -FAR for step in steps[len(ends) :])
    axes = tuple(range(count)) if found.axes is None else _ints(found.axes)
    bounds = {"starts": starts[:count], "ends": ends[:count], "steps": steps, "axes": axes}
    return slicing.strided_slice, bounds | {"onnx": False}


_READERS: dict[str, Callable[[Any], Equivalent]] = {
    "split": _split,
    "strided_slice": _strided_slice,
}
for _kind in ("max", "avg"):
    _READERS[f"nn.global_{_kind}_pool2d"] = functools.partial(_global, _kind)
    for _rank in (1, 2, 3):
        _READERS[f"nn.{_kind}_pool{_rank}d"] = functools.partial(_windowed, _kind, _rank)
        _READERS[f"nn.adaptive_{_kind}_pool{_rank}d"] = functools.partial(_adaptive, _kind, _rank)

#: The stock ops that `overridden` gives the plugin's kernels.
STOCK_OPS = tuple(_READERS)


def _translate(name: str, found: Any, data: Type, out_type: Any) -> Equivalent | None:
    """The plugin's form of a stock call; None unless it has exactly stock's output type."""
    if data.rank <= MAX_RANK:  # stock's kernels would let the index of a larger tensor wrap
        with requirements_of(name):
            expect_supported(dataclasses.replace(data, name="data"))
    try:
        op, attributes = _READERS[name](found)
        ours = as_list(op.infer([data], attributes)[0])
    except (ValueError, TypeError):
        return None
    for mine, theirs in zip(ours, map(from_relay, fields_of(out_type)), strict=True):
        pairs = zip(mine.shape, theirs.shape, strict=True)
        if any(known(b) and not provably_equal(a, b) for a, b in pairs):
            return None
    return op, attributes


def use_of(expr: relay.Expr) -> Equivalent | None:
    """What a typed call computes, if it is an op of the plugin or a stock op that equals one."""
    name = op_name(expr)
    if op := registered_ops().get(name):
        return op, attrs.decode(op, expr.attrs)
    if name not in _READERS:
        return None
    return _translate(name, expr.attrs, from_relay(expr.args[0].checked_type), expr.checked_type)


def _strategy(name: str, stock: Callable[..., OpStrategy]) -> Any:
    @tvm.target.override_native_generic_func(f"tvm_ext.{name}_strategy")
    def strategy(found: Any, inputs: Sequence[Tensor], out_type: Any, target: Target) -> OpStrategy:
        result = stock(found, inputs, out_type, target)
        use = _translate(name, found, Type(dims(inputs[0]), str(inputs[0].dtype)), out_type)
        if use and target.kind.name in ("llvm", "cuda"):
            register.add_implementation(result, *use, target)
        return result

    return strategy


def _pool_shape(name: str, found: Any, inputs: Sequence[Tensor], ranks: Sequence[Any]) -> Any:
    return register.shape_function(*_READERS[name](found), inputs, ranks)


@contextlib.contextmanager
def _attribute(name: str, key: str, make: Callable[[Any], Any]) -> Iterator[None]:
    """Replace an attribute of a stock op by `make(old)`."""
    op = relay.op.get(name)
    old = op.get_attr(key)
    op.reset_attr(key)
    try:
        op.set_attr(key, make(old))
        yield
    finally:
        op.reset_attr(key)
        if old is not None:
            op.set_attr(key, old)


@contextlib.contextmanager
def overridden() -> Iterator[None]:
    """Give the stock ops the plugin's kernels, beside their own and at a higher priority."""
    with contextlib.ExitStack() as stack:
        for name in STOCK_OPS:
            stack.enter_context(
                _attribute(name, "FTVMStrategy", functools.partial(_strategy, name))
            )
            if "pool" in name:  # stock has no shape function for most, and a wrong one for 2-D
                shape = functools.partial(_pool_shape, name)
                stack.enter_context(_attribute(name, "FShapeFunc", lambda _: shape))
                reads = [tvm.tir.IntImm("int32", 0)]
                stack.enter_context(_attribute(name, "TShapeDataDependent", lambda _: reads))
        yield
