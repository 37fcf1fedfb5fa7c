"""Max, average and Lp pools."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from topi_ext import layout as layouts
from topi_ext.builder.checks import requirements_of
from topi_ext.pool import compute
from topi_ext.pool.cpu import schedules as cpu
from topi_ext.pool.cuda import schedules as cuda
from topi_ext.window import Window

from ... import host, infer_shape
from ...arguments import flag, integer, is_sequence, number
from ...host import Expr
from ...infer_shape import FLOATS, NUMBERS, Type, require
from ...op import define_op
from ...ragged import Ragged
from .arguments import Padding, PerAxis, adaptive_window, sliding_window

NUMBERINGS = ("plane", "tensor")


def _pooled(data: Type, window: Window, dtypes: Sequence[str]) -> Type:
    infer_shape.expect_dtype(data, dtypes)
    return data.with_shape(window.output_shape(data.shape))


def spares_batch(data: Type, *, window: Window, **_: object) -> bool:
    """Whether a pool keeps the rows of `data`."""
    return 0 not in window.positions(data.rank)


def _fixed_or_adaptive(name: str) -> Callable[..., str]:
    return lambda *, window, **_: f"adaptive_{name}" if window.output_size else name


@define_op("ext.max_pool", keeps_rows=spares_batch, known_as=_fixed_or_adaptive("max_pool"))
def max_pool_op(data: Type, *, window: Window) -> Type:
    """The maximum of each window. NaN anywhere in a window gives NaN.

    Parameters
    ----------
    data : (Tensor) Numbers, in the window's layout.
    """
    return _pooled(data, window, NUMBERS)


max_pool_op.implement(compute.max_pool, cpu=cpu.schedule_max_pool, cuda=cuda.schedule_max_pool)


@define_op("ext.max_pool_indices", keeps_rows=spares_batch, known_as=max_pool_op.known_as)
def max_pool_indices_op(
    data: Type, *, window: Window, numbering: str = "plane", column_major: bool = False
) -> Type:
    """Where the first maximum of each window is, as int64.

    Parameters
    ----------
    data : (Tensor) Numbers, in the window's layout.
    """
    infer_shape.expect_choice("numbering", numbering, NUMBERINGS)
    return _pooled(data, window, NUMBERS).with_dtype("int64")


max_pool_indices_op.implement(
    compute.max_pool_indices, cpu=cpu.schedule_max_pool_indices, cuda=cuda.schedule_max_pool_indices
)


def _max(
    op: str, data: Expr, window: Window, return_indices: bool, numbering: str, column_major: bool
) -> Any:
    with requirements_of(op):
        infer_shape.expect_choice("numbering", numbering, NUMBERINGS)
    column_major = flag(op, "column_major", column_major)
    values = max_pool_op(data, window=window)
    if not flag(op, "return_indices", return_indices):
        return values
    indices = max_pool_indices_op(
        data, window=window, numbering=numbering, column_major=column_major
    )
    return (
        [values, indices] if isinstance(values, Ragged) else host.current().pack([values, indices])
    )


def max_pool(
    data: Expr,
    kernel: PerAxis,
    strides: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    ceil_mode: bool | str = False,
    layout: str | None = None,
    return_indices: bool = False,
    numbering: str = "plane",
    column_major: bool = False,
) -> Any:
    """The maximum of each window, over 1 to 3 axes. NaN anywhere in a window gives NaN.

    Parameters
    ----------
    data : (Tensor) Numbers. By default the pooled axes come last, after an optional N and C.
    kernel, strides, dilation : An int, or one per pooled axis.
    padding : An int, one per axis, all the starts then all the ends, or "SAME_UPPER" ("SAME"),
        "SAME_LOWER" or "VALID".
    ceil_mode : True rounds the output up, but drops a window that starts past the input.
        "keep_last" keeps it, as Paddle and stock Relay do.
    layout : Such as "NHWC" or "NCHW8c".
    return_indices : Also return where the first maximum of each window is, as int64.
    numbering : "plane" counts within one channel (PyTorch), "tensor" over all of them (ONNX).
    column_major : Count the pooled axes in reverse order (ONNX's ``storage_order=1``).
    """
    window = sliding_window("max_pool", data, kernel, strides, padding, dilation, ceil_mode, layout)
    return _max("max_pool", data, window, return_indices, numbering, column_major)


def adaptive_max_pool(
    data: Expr,
    output_size: int | Sequence[int | None],
    *,
    layout: str | None = None,
    return_indices: bool = False,
    numbering: str = "plane",
    column_major: bool = False,
) -> Any:
    """The maximum of nearly equal bins. Indices are as for `max_pool`.

    Parameters
    ----------
    data : (Tensor) Numbers.
    output_size : An int, or one per pooled axis; None keeps an extent, and 1 is a global pool.
    """
    window = adaptive_window("adaptive_max_pool", data, output_size, layout)
    return _max("adaptive_max_pool", data, window, return_indices, numbering, column_major)


@define_op("ext.avg_pool", keeps_rows=spares_batch, known_as=_fixed_or_adaptive("avg_pool"))
def avg_pool_op(
    data: Type, *, window: Window, count_include_pad: bool = False, divisor: int = 0
) -> Type:
    """The mean of each window. Integer means round toward zero.

    Parameters
    ----------
    data : (Tensor) Numbers, in the window's layout.
    """
    require(0 <= divisor < 2**31, "divisor_override {} must be positive and below 2^31", divisor)
    return _pooled(data, window, NUMBERS)


avg_pool_op.implement(compute.avg_pool, cpu=cpu.schedule_avg_pool, cuda=cuda.schedule_avg_pool)


def avg_pool(
    data: Expr,
    kernel: PerAxis,
    strides: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    ceil_mode: bool | str = False,
    layout: str | None = None,
    count_include_pad: bool = False,
    divisor_override: int | None = None,
) -> Expr:
    """The mean of each window. The window is given as for `max_pool`.

    Parameters
    ----------
    data : (Tensor) Numbers. Integer means round toward zero.
    count_include_pad : Count padding in the divisor. Cells that `ceil_mode` adds never count.
    divisor_override : Divide every sum by this instead.
    """
    window = sliding_window("avg_pool", data, kernel, strides, padding, dilation, ceil_mode, layout)
    divisor = (
        0 if divisor_override is None else integer("avg_pool", "divisor_override", divisor_override)
    )
    if divisor_override is not None and divisor <= 0:
        raise ValueError(f"avg_pool: divisor_override {divisor} must be positive")
    count_include_pad = flag("avg_pool", "count_include_pad", count_include_pad)
    return avg_pool_op(data, window=window, count_include_pad=count_include_pad, divisor=divisor)


def adaptive_avg_pool(
    data: Expr, output_size: int | Sequence[int | None], *, layout: str | None = None
) -> Expr:
    """The mean of nearly equal bins.

    Parameters
    ----------
    data : (Tensor) Numbers.
    output_size : An int, or one per pooled axis; None keeps an extent, and 1 is a global pool.
    """
    return avg_pool_op(data, window=adaptive_window("adaptive_avg_pool", data, output_size, layout))


@define_op("ext.lp_pool", keeps_rows=spares_batch)
def lp_pool_op(data: Type, *, window: Window, p: float = 2.0) -> Type:
    """The Lp norm of each window.

    Parameters
    ----------
    data : (Tensor) Floats, in the window's layout.
    """
    require(0 < p < float("inf"), "p {} must be positive and finite", p)
    return _pooled(data, window, FLOATS)


lp_pool_op.implement(compute.lp_pool, cpu=cpu.schedule_lp_pool, cuda=cuda.schedule_lp_pool)


def lp_pool(
    data: Expr,
    kernel: PerAxis | None = None,
    strides: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    p: float = 2,
    ceil_mode: bool | str = False,
    layout: str | None = None,
) -> Expr:
    """The Lp norm of each window, as in ONNX: of magnitudes, with no rescaling at the borders.

    Parameters
    ----------
    data : (Tensor) Floats.
    kernel : As for `max_pool`, like the rest of the window; None pools whole axes.
    p : The order of the norm.
    """
    if kernel is None:
        unused = [("strides", strides, 1), ("padding", padding, 0), ("dilation", dilation, 1)]
        for name, value, usual in unused:
            if is_sequence(value) or value != usual:
                raise ValueError(f"lp_pool: {name} {value!r} needs a kernel")
        window = adaptive_window("lp_pool", data, 1, layout)
    else:
        window = sliding_window(
            "lp_pool", data, kernel, strides, padding, dilation, ceil_mode, layout
        )
    return lp_pool_op(data, window=window, p=float(number("lp_pool", "p", p)))


def _declared_layout(data: Type, *, window: Window, **_: object) -> str:
    return window.layout_for(data.rank)


def _follow(
    data: Type, old: str, new: str, *, window: Window, **_: object
) -> dict[str, Any] | None:
    blocked = any(layouts.block_size(new, letter) > 1 for letter in _pooled_letters(old, window))
    return None if blocked else {"window": dataclasses.replace(window, layout=new)}


def _follow_indices(
    data: Type, old: str, new: str, *, window: Window, **_: object
) -> dict[str, Any] | None:
    """Ties and numbering follow the order in memory."""
    pooled = _pooled_letters(old, window)
    orders = [sorted(filter(str.isupper, each), key=pooled.__contains__) for each in (old, new)]
    innermost = [letter.lower() for letter in orders[0] if letter not in pooled][-1:]
    if orders[0] != orders[1] or set(filter(str.islower, old + new)) - set(innermost):
        return None
    return _follow(data, old, new, window=window)


def _pooled_letters(layout: str, window: Window) -> list[str]:
    names = layouts.axis_names(layout)
    return [names[at] for at in window.positions(len(names))]


for _op in (max_pool_op, avg_pool_op, lp_pool_op):
    _op.layout(_follow, _declared_layout)
max_pool_indices_op.layout(_follow_indices, _declared_layout)

# A mean always fits the type of its elements; a sum may not.
avg_pool_op.mixed_precision(lambda _, divisor, **__: "never" if divisor else "follow")
lp_pool_op.mixed_precision(lambda *_, **__: "never")
