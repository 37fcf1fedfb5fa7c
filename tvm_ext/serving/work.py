"""How much a kernel computes and moves, from the types of its arguments at run time."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from relay_ops.attributes import from_strings, parse
from relay_ops.infer_shape import Type
from relay_ops.kernel import result_types
from relay_ops.op import registered_ops

from .manifest import KernelInfo
from .signature import numpy_dtype


def _size(tensor: Type) -> int:
    return math.prod(tensor.shape)


def _along(weight: Type, layout: str, axis: str) -> int:
    letters = re.findall("[A-Z]", layout.upper())
    return math.prod(n for n, each in zip(weight.shape, letters, strict=False) if each == axis)


def _convolution(result: Type, data: Type, weight: Type, kernel_layout: str, **_: Any) -> int:
    return 2 * _size(result) * _size(weight) // max(_along(weight, kernel_layout, "O"), 1)


def _transposed(result: Type, data: Type, weight: Type, **_: Any) -> int:
    return 2 * _size(data) * _size(weight) // max(weight.shape[0], 1)


def _matmul(result: Type, data: Type, weight: Type, transpose_a: bool = False, **_: Any) -> int:
    return 2 * _size(result) * data.shape[-2 if transpose_a else -1]


#: Relay's products, and the attributes that their counts need.
STOCK_PRODUCTS: dict[str, Callable[..., int]] = {
    **{f"nn.conv{rank}d": _convolution for rank in (1, 2, 3)},
    **{f"nn.conv{rank}d_transpose": _transposed for rank in (1, 2, 3)},
    **{f"nn.contrib_{kind}conv2d_NCHWc": _convolution for kind in ("", "depthwise_")},
    **{f"nn.{name}": _matmul for name in ("dense", "contrib_dense_pack", "matmul", "batch_matmul")},
}
STOCK_ATTRIBUTES = ("kernel_layout", "transpose_a")

#: Ops that read only a part of their largest input.
_PICKING = re.compile(r"take|gather|slice|embedding|bags|adv_index")


def flops(kernel: KernelInfo, arguments: Sequence[Type]) -> int | None:
    """The arithmetic of the kernel's main op; None if that is not counted."""
    if kernel.product is None:
        return None
    name, pairs = kernel.product.op, kernel.product.attributes
    inputs = [arguments[at] for at in kernel.product.arguments]
    if name in STOCK_PRODUCTS:
        attributes = {key: parse(text) for key, text in pairs}
        return STOCK_PRODUCTS[name](arguments[-1], *inputs, **attributes)
    op = registered_ops().get(name)  # a library runs without the packages that defined its ops
    if op is None or "flops" not in op.hooks:
        return None
    attributes = from_strings(op, pairs)
    positional, named = op.arrange(inputs, attributes)
    return int(op.hooks["flops"](result_types(op, inputs, attributes), *positional, **named))


def traffic(kernel: KernelInfo, arguments: Sequence[Type]) -> int:
    """The bytes of its arguments, each once. Of a table, only the rows that are picked count."""
    sizes = [_size(each) * numpy_dtype(each.dtype).itemsize for each in arguments]
    if len(sizes) > 1 and any(map(_PICKING.search, kernel.ops)):
        inputs = sorted(range(len(sizes) - 1), key=lambda at: -sizes[at])
        for at in inputs if "ext.stacked_bags" in kernel.ops else inputs[:1]:
            ids = [_size(arguments[i]) for i in inputs if i != at and "int" in arguments[i].dtype]
            row = sizes[at] // max(next(iter(arguments[at].shape), 1), 1)
            sizes[at] = min(sizes[at], max(sizes[-1], row * max(ids, default=0)))
    return sum(sizes)
