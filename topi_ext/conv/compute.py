"""What convolutions compute. Data is [batch, *spatial, channels]."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tvm import te

from ..activation.compute import Activation, activate
from ..builder.polynomials import fma, nearest
from ..compat import Expr, Tensor, tir
from ..layout import channels_last
from ..matmul import words
from ..pool.compute import max_pool
from ..quantize import blocks
from ..quantize.linear import dynamic_quantize
from ..reduce.reductions import working_type
from ..scalar import (
    Int,
    Keep,
    all_of,
    as_expr,
    ceil_div,
    dims,
    equal,
    inline,
    known,
    quotient,
    ravel,
    remainder,
    te_shape,
    wide,
)
from ..vectors import bitcast, constant, convert, like
from ..window import Slide, Window
from . import transforms
from .layers import DYNAMIC, Blend, Layer

#: (part, first channel, channels): a run of channels that a convolution reads.
Pick = tuple[int, int, int]


def source_of(layer: Layer, axis: Slide, output: Int, tap: Int) -> tuple[Int, Any]:
    """The input position that a tap of an output reads, and whether there is one."""
    if layer.method != "transposed":
        at = axis.start(output) + tap * axis.dilation
        return at, all_of(at >= 0, at < axis.extent)
    offset = output + axis.before - tap * axis.dilation
    at = quotient(offset, axis.stride)
    return at, all_of(offset >= 0, equal(remainder(offset, axis.stride), 0), at < axis.outputs)


def convolve(
    layer: Layer,
    data: Tensor,
    weight: Callable[..., Expr],
    bias: Callable[[Int], Expr] | None,
    blank: Int = 0,
) -> Tensor:
    """The sums of `layer` in their working type, given `weight(*taps, input in group, output)`.

    The padding holds `blank`.
    """
    batch, *extents, _ = dims(data)
    axes, dtype = layer.axes(extents), working_type(str(data.dtype))
    inputs, outputs = layer.inputs // layer.groups, layer.outputs // layer.groups
    taps = [te.reduce_axis((0, size), f"tap{i}") for i, size in enumerate(layer.kernel)]
    inner = te.reduce_axis((0, as_expr(inputs)), "input")

    def total(image: Expr, *index: Expr) -> Expr:
        *place, output = map(wide, index)
        offsets = [wide(tap.var) for tap in taps] or [0] * len(axes)
        pairs = [source_of(layer, *each) for each in zip(axes, place, offsets, strict=True)]
        value = data(
            image, *(at for at, _ in pairs), quotient(output, outputs) * inputs + inner.var
        )
        inside = as_expr(all_of(*(holds for _, holds in pairs)), "bool")
        factor = convert(weight(*(tap.var for tap in taps), inner.var, output), dtype)
        value, zero = convert(value, dtype), as_expr(blank, dtype)
        return te.sum(tir.if_then_else(inside, value, zero) * factor, axis=[*taps, inner])

    shape = te_shape([batch, *layer.output_extents(extents), layer.outputs])
    sums = te.compute(shape, total, name="sums")
    if bias is None:
        return sums
    return te.compute(shape, lambda *i: sums(*i) + convert(bias(i[-1]), dtype), name="biased")


def conv(data: Tensor, weight: Tensor, bias: Tensor | None, layer: Layer) -> Tensor:
    """A convolution with weights of shape [*kernel, inputs of a group, outputs]."""
    sums = convolve(layer, data, weight, bias)
    return te.compute(sums.shape, lambda *i: convert(sums(*i), str(data.dtype)), name="conv")


def _packed_row(layer: Layer, weights: Tensor, start: int, row: Int, output: Int) -> Expr:
    """An element of the `weights` that are packed from `start` on."""
    panels, is_bias = layer.panels, known(row) and row == 0
    if not layer.biased:
        if is_bias:
            return constant(0, "float32")
        row -= 1
    if layer.is_flat:
        return weights(start + row * layer.outputs + output)
    panel, place = panels.locate(wide(output) % panels.columns)
    panel += wide(output) // panels.columns * panels.count
    first = start + panel * layer.rows * panels.width
    if layer.storage and not is_bias:
        first += layer.biased * panels.width
        return layer.format.element(
            lambda at: weights(first + at), panels.width, row - layer.biased, place
        )
    return weights(first + row * panels.width + place)


def _unpacked(layer: Layer, element: Callable[[Int, Int], Expr]) -> Callable[..., Expr]:
    """The weight function of `convolve`, given the `element` at a row and output."""
    inputs, size = layer.inputs // layer.groups, words.per_word(layer.operand_dtype)

    def weight(*index: Int) -> Expr:
        *taps, inner, output = map(wide, index)
        at, length = ravel(taps, layer.kernel) * inputs + inner, layer.joined * inputs
        if size > 1:
            run, at = quotient(at, length), remainder(at, length)
            word = element(1 + run * ceil_div(length, size) + quotient(at, size), output)
            if layer.rounds_operands:
                return words.half_of(word, remainder(at, size))
            bits = bitcast(word, "int32") >> as_expr(remainder(at, size) * (32 // size), "int32")
            return convert(bits, words.weight_type(layer.operand_dtype))
        if layer.cuts:
            return transforms.weight_of(
                layer.cuts, taps, lambda point: element(1 + point * inputs + inner, output)
            )
        return element(1 + at, output)

    return weight


def _sums(layer: Layer, data: Tensor, element: Callable[[Int, Int], Expr]) -> Tensor:
    """A packed `layer` before its activation: floats, unless it gives int32."""
    factor, zero = constant(1, "float32"), layer.quantized_input[1] if layer.quantized_input else 0
    if layer.quantized_input == DYNAMIC:
        data, scale, zero_point = dynamic_quantize(data)
        factor, zero = scale(), convert(zero_point(), "int32")
    if layer.format.rounded:
        data = blocks.round_blocks(data, block_size=layer.format.rounded)
    if layer.rounds_operands:
        exact = data
        data = te.compute(
            data.shape,
            lambda *i: words.half_of(convert(words.rounded(exact(*i)), "uint32"), 0),
            name="rounded",
        )
    is_real = layer.operand_dtype in ("float32", words.BFLOAT16)
    dtype, blank = "float32" if is_real else "int32", layer.blank(zero)
    if layer.quantized_input:
        quantized = data
        data = te.compute(
            data.shape,
            lambda *i: convert(convert(quantized(*i), "int32") + (blank - zero), dtype),
            name="held",
        )
    if layer.method == "max":
        layout = channels_last(len(layer.kernel))
        window = Window(layer.kernel, layer.strides, layer.padding, layer.dilation, layout=layout)
        return max_pool(data, window=window)

    def start(output: Int) -> Expr:
        value = bitcast(element(0, output), dtype)
        return value * as_expr(blank, dtype) if layer.quantized_input == DYNAMIC else value

    sums = convolve(layer, data, _unpacked(layer, element), start, blank)
    if not layer.is_scaled:
        return sums

    def scaled(*index: Expr) -> Expr:
        scale, shift = (element(layer.depth + row, index[-1]) for row in (1, 2))
        return convert(sums(*index), "float32") * (scale * factor) + shift

    return te.compute(sums.shape, scaled, name="scaled")


def given(keep: Keep, layer: Layer, value: Expr, residual: Expr | None = None) -> Expr:
    """An activated result. If the layer gives integers, it is those, in lanes of int32."""
    if not layer.quantized_output:
        return value
    dtype, zero = layer.quantized_output
    whole = convert(value, "int32") if dtype == "int32" else nearest(value)
    if layer.blend:
        own, other, shift, low, high, zero = Blend(*layer.blend)
        added = fma(convert(residual, "float32"), like(value, other), like(value, shift))
        total = fma(convert(whole, "float32"), like(value, own), added)
        whole = nearest(activate(keep, total, ("clip", low, high)))
    return whole + like(whole, zero)


def _gathered(parts: Sequence[Tensor], picks: Sequence[Pick], repeat: int, planar: bool) -> Tensor:
    shape = dims(parts[0])
    outer = [shape[0], *shape[2:]] if planar else list(shape[:-1])

    def element(*index: Expr) -> Expr:
        image, *place, channel = index
        channel, value, end = quotient(wide(channel), repeat), None, sum(pick[2] for pick in picks)
        for part, first, count in reversed(picks):
            at = first + channel - (end - count)
            load = parts[part](image, at, *place) if planar else parts[part](image, *place, at)
            value = load if value is None else tir.if_then_else(channel < end, load, value)
            end -= count
        return value

    return te.compute(
        te_shape([*outer, repeat * sum(pick[2] for pick in picks)]), element, name="picked"
    )


def packed_conv(
    data: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    residual: Tensor | None,
    *others: Tensor,
    layers: Sequence[tuple[Any, ...]],
    picks: Sequence[Pick],
    repeat: int,
    planar: bool,
    before: Activation,
) -> Tensor:
    """Layers, one after the other, on channels picked from `data` and `others`."""
    picked = _gathered([data, *others], picks, repeat, planar)

    def prepared(*index: Expr) -> Expr:
        value = picked(*index)
        if scale is not None:
            value *= scale(index[0], index[-1]) if scale.ndim == 2 else scale(index[-1])
        return activate(inline, value if shift is None else value + shift(index[-1]), before)

    data, start = te.compute(picked.shape, prepared, name="prepared"), 0
    for number, layer in enumerate(itertools.starmap(Layer, layers), 1):
        sums = _sums(layer, data, functools.partial(_packed_row, layer, weights, start))

        def finished(*index: Expr) -> Expr:
            value, last = sums(*index), residual is not None and number == len(layers)
            term = residual(*index) if residual is not None and last else None
            value = value + term if last and not layer.blend else value
            value = given(inline, layer, activate(inline, value, layer.activation), term)
            return convert(value, layer.dtype)

        data, start = te.compute(sums.shape, finished, name="layer"), start + aligned(layer.size)
    return data


def packed_rows(ids: Tensor, weights: Tensor, *, layer: tuple[Any, ...]) -> Tensor:
    """For each of `ids`, the weights of that output of a product."""
    found = Layer(*layer)

    def element(*at: Expr) -> Expr:
        output = blocks.row_at(ids, at[:-1], found.outputs)
        return _packed_row(found, weights, 0, 1 + wide(at[-1]), output)

    return te.compute([*ids.shape, found.inputs], element, name="rows")


def planar_conv(data: Tensor, weight: Tensor, bias: Tensor, *, layer: tuple[Any, ...]) -> Tensor:
    """One activated layer, whose data and result lie channels first."""
    found = Layer(*layer)
    sums = convolve(found, _gathered([data], [(0, 0, found.inputs)], 1, True), weight, bias)
    batch, *extents, outputs = sums.shape

    def element(image: Expr, *index: Expr) -> Expr:
        return activate(inline, sums(image, *index[1:], index[0]), found.activation)

    return te.compute([batch, outputs, *extents], element, name="layer")


def aligned(size: int) -> int:
    """The room for `size` weights, if the next layer's are to start on a cache line."""
    return -(-size // 16) * 16
