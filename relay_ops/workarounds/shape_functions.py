"""Shape functions that stock lacks, and conditions that its own leave out.

Without one, a model with a dynamic batch or with ragged rows does not compile. Without those, a
kernel reads past its inputs.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tvm import relay, te, tir
from tvm.relay.op import op as registry
from tvm.relay.op._tensor import elemwise_shape_func

from topi_ext.builder.nest import Nest
from topi_ext.scalar import (
    Bool,
    Int,
    all_of,
    any_of,
    dims,
    equal,
    maximum,
    product,
    remainder,
    select,
    wide,
)

#: The result has the shape of the first input.
_ELEMENTWISE = """abs acos acosh asin asinh atan atanh copy cos cosh erf isfinite isinf
isnan log10 nn.log_softmax reinterpret reverse reverse_sequence sign sin sinh trilu trunc"""

Shape = Sequence[Int]


def _depthwise(attrs: Any, shapes: Sequence[te.Tensor], _: Any) -> list[te.Tensor]:
    """Data is [N, C / b, H, W, b], and the filter [F / b, 1, H, W, 1, b]."""
    data, weight = shapes

    def outputs(i: int) -> Any:
        room = data[2 + i] + int(attrs.padding[i]) + int(attrs.padding[i - 2])
        reach = (weight[2 + i] - 1) * int(attrs.dilation[i]) + 1
        return (room - reach) // int(attrs.strides[i]) + 1

    def extent(axis: tir.Var) -> Any:
        result = weight[5]
        for at, size in enumerate([data[0], weight[0], outputs(0), outputs(1)]):
            result = tir.Select(axis == at, size, result)
        return result

    return [te.compute((5,), extent, name="shape")]


def _parts_agree(attrs: Any, *parts: Shape) -> Bool:
    others = [at for at in range(len(parts[0])) if at != int(attrs.axis) % len(parts[0])]
    return all_of(*(equal(part[at], parts[0][at]) for part in parts[1:] for at in others))


def _keeps_size(attrs: Any, old: Shape, given: Shape | None = None) -> Bool:
    wanted = list(map(int, attrs.newshape)) if given is None else given
    copied = [0] * len(wanted) if attrs.allowzero else [*old, *[0] * len(wanted)]
    sizes = (select(equal(n, 0), copied[at], maximum(n, 1)) for at, n in enumerate(wanted))
    size, infers = product(sizes), any_of(*(equal(n, -1) for n in wanted))
    divides = all_of(infers, size > 0, equal(remainder(product(old), maximum(size, 1)), 0))
    exact = all_of(equal(size, product(old)), *(n >= 0 for n in wanted))
    return any_of(divides, exact, *(n < -1 for n in wanted))  # those are Relay's own codes


def _broadcasts(_: Any, old: Shape, new: Shape) -> Bool:
    pairs = zip(old[::-1], new[::-1], strict=False)
    return all_of(*(n >= 0 for n in new), *(any_of(equal(a, b), equal(a, 1)) for a, b in pairs))


_CONDITIONS: dict[str, tuple[Callable[..., Bool], str]] = {
    "concatenate": (_parts_agree, "concatenate: its inputs differ off its axis"),
    "reshape": (_keeps_size, "reshape: the new shape does not fit the number of elements"),
    "dyn.reshape": (_keeps_size, "reshape: the new shape does not fit the number of elements"),
    "dyn.broadcast_to": (_broadcasts, "broadcast_to: its input does not fit the new shape"),
}


def _checked(name: str, stock: Any, attrs: Any, inputs: Sequence[te.Tensor], ranks: Any) -> Any:
    """Stock's shape function, whose last input first passes through a stage that asserts."""
    condition, message = _CONDITIONS[name]
    *first, last = inputs
    if not last.shape:
        return stock(attrs, inputs, ranks)
    given = [dims(first[0])] if name == "dyn.broadcast_to" else []  # that gets the data itself
    # Relay inlines what other shape functions compute, which an extern op cannot read: so copy.
    copies = [te.compute(x.shape, lambda i: x[i]) for x in inputs[len(given) :] if x.shape]
    given += [()] * (len(inputs) - len(given) - len(copies))

    def body(buffers: Sequence[Any], outputs: Sequence[Any]) -> Any:
        nest = Nest()
        read = [[tir.BufferLoad(each, [at]) for at in range(dims(each)[0])] for each in buffers]
        nest.require(condition(attrs, *given, *(list(map(wide, each)) for each in read)), message)
        for at, value in enumerate(read[-1]):
            nest.emit(tir.BufferStore(outputs[0], value, [at]))
        return nest.finish()

    passed = te.extern([last.shape], copies, body, name="checked", dtype=[last.dtype])
    return stock(attrs, [*first, passed], ranks)


def install() -> None:
    """Add them. A user who could register one in their place before still can."""
    functions = dict.fromkeys(_ELEMENTWISE.split(), elemwise_shape_func)
    functions["any"] = relay.op.get("all").get_attr("FShapeFunc")
    for name, function in (functions | {"nn.contrib_depthwise_conv2d_NCHWc": _depthwise}).items():
        if relay.op.get(name).get_attr("FShapeFunc") is None:
            registry.register_shape_func(name, False, function, level=1)
    registry.register_shape_func("bitwise_not", False, elemwise_shape_func, 11)  # stock's is binary
    for name in _CONDITIONS:
        op = relay.op.get(name)
        checked = functools.partial(_checked, name, op.get_attr("FShapeFunc"))
        op.reset_attr("FShapeFunc")
        op.set_attr("FShapeFunc", checked)
