"""Pending kernels of layers that multiply integers, and the conversions that they take in."""

import math
from typing import Any

import numpy as np

from topi_ext.activation.compute import Activation
from topi_ext.builder.checks import requirements_of
from topi_ext.conv.layers import DYNAMIC, Blend, Layer
from topi_ext.layout import channels_last
from topi_ext.matmul import words
from topi_ext.scalar import known, product
from topi_ext.targets.cpu import Cpu
from topi_ext.window import Slide

from ..graph import extents
from ..graph.nodes import Node, transpose
from ..graph.rewriting import Rule, rule
from ..rewrite import quantized
from ..rewrite.quantized import Quantization
from .absorbing import per_channel
from .pending import PendingKernel, Stage, layer_in

_PRODUCTS = ("ext.integer_matmul", "ext.integer_conv")
#: A layer's work grows with its taps and with how often it reads a pixel. A float pool's does not.
_MOST_MEAN_TAPS, _MOST_READS = 49, 9
_STEPS = np.arange(-128, 128)


def _pending(
    cpu: Cpu, layer: Layer, weight: np.ndarray, data: Node, **fields: Any
) -> PendingKernel:
    layer = layer._replace(operand_dtype=words.input_type(cpu, weight), **fields)
    return PendingKernel.alone(Stage.plain(layer, weight), data)


def _product(cpu: Cpu, node: Node, data: Node, **fields: Any) -> Node | None:
    """One of `_PRODUCTS` as a pending kernel on `data`, if its weights are constants."""
    _, weight, _, zero = node.inputs
    if weight.value is None or zero.value is None or not weight.value.size:
        return None
    if node.op == "ext.integer_matmul":
        if weight.rank > 2 or data.rank < 2:
            return None
        layer = Layer("direct", weight.shape[0], weight.shape[1], (), (), (), ())
        return _pending(cpu, layer, weight.value.astype("int16") - zero.value, data, **fields).node(
            node
        )
    window, groups, last = (
        node.attributes["window"],
        node.attributes["groups"],
        (0, *range(2, node.rank), 1),
    )
    values = weight.value.transpose([*last[1:], 0]).astype("int16") - zero.value
    ones, (inputs, outputs) = (1,) * window.rank, values.shape[-2:]
    geometry = (
        window.strides or ones,
        window.padding or (0, 0) * window.rank,
        window.dilation or ones,
    )
    layer = Layer("direct", inputs * groups, outputs, window.kernel, *geometry, groups)
    pending = _pending(cpu, layer, values, transpose(data, last), **fields)
    return transpose(pending.node(transpose(node, last)), np.argsort(last).tolist())


def _mean(cpu: Cpu, node: Node) -> Node | None:
    """A mean of bytes, as a depthwise layer of ones, if all its windows have the same divisor."""
    (data,), found, source = node.inputs, node.attributes, quantized.bytes_of(node.inputs[0])
    layout = found["window"].layout_for(node.rank)
    last = channels_last(found["window"].rank)
    if not source or sorted(layout) != sorted(last) or not known(*data.shape[1:]):
        return None
    with requirements_of("avg_pool"):
        axes = [x for x in found["window"].axes(data.shape).values() if isinstance(x, Slide)]
    channels, kernel = data.shape[layout.index("C")], tuple(axis.kernel for axis in axes)
    even = all(
        axis.count(at, found["count_include_pad"]) == axis.kernel
        for axis in axes
        for at in (0, axis.outputs - 1)
    )
    if not (even and len(axes) == node.rank - 2 and channels > 1):
        return None
    strides, dilation = (tuple(getattr(x, key) for x in axes) for key in ("stride", "dilation"))
    padding = (*(axis.before for axis in axes), *(axis.after for axis in axes))
    layer = Layer("direct", channels, channels, kernel, strides, padding, dilation, channels)
    sizes, outputs = [axis.extent for axis in axes], [axis.outputs for axis in axes]
    slower = layer.taps * product(outputs) > _MOST_READS * product(sizes)
    if slower or layer.taps > _MOST_MEAN_TAPS or list(layer.output_extents(sizes)) != outputs:
        return None
    if (divisor := found["divisor"] or layer.taps) % 2 == 0 and divisor.bit_count() > 1:
        return None  # its reciprocal would move ties
    order, (data, quantization) = list(map(layout.index, last)), source
    ones = np.ones((*kernel, 1, channels), "int16")
    pending = _pending(cpu, layer, ones, transpose(data, order), quantized_input=quantization[:2])
    pending = pending.changed(factor=np.float32(quantization.scale / divisor))
    return transpose(pending.node(transpose(node, order)), list(map(last.index, layout)))


def _field(node: Node, index: int) -> Node | None:
    """The dynamic quantization of which `node` is the result `index`."""
    whole = node.inputs[0] if node.op == "item" and node.attributes["index"] == index else None
    return whole if whole and whole.op == "ext.dynamic_quantize" else None


def starting(cpu: Cpu) -> list[Rule]:
    """The rules that start pending kernels from the three forms of such layers, and from means."""

    @rule("ext.conv", "ext.matmul")
    def dequantized(node: Node) -> Node | None:
        """Both operands stand for bytes, and the weights have one scale for each output."""
        weight, bias = quantized.constant_steps(node.inputs[1]), node.inputs[2:]
        if not weight or weight[0].dtype != "int16" or not (found := layer_in(node, weight[0])):
            return None
        (layer, data, values), scales = found, layer_in(node, weight[1])
        if not (scales and (source := quantized.bytes_of(data))):
            return None
        sizes, (data, quantization) = scales[2].reshape(-1, layer.outputs), source
        shift = quantized.real_value(bias[0]) if bias else None
        if (sizes != sizes[0]).any() or (bias and shift is None):
            return None
        pending = _pending(cpu, layer, values, data, quantized_input=quantization[:2])
        pending = pending.changed(factor=np.float32(quantization.scale) * sizes[0])
        return pending.node_with(node, bias=shift) if bias else pending.node(node)

    @rule(*_PRODUCTS)
    def exact(node: Node) -> Node | None:
        """The zero point of the input is a constant."""
        data, _, zero, _ = node.inputs
        if zero.number is None:
            return None
        return _product(
            cpu,
            node,
            data,
            quantized_input=(data.dtype, zero.number),
            quantized_output=("int32", 0),
        )

    @rule("multiply")
    def dynamic(node: Node) -> Node | None:
        """Floats are quantized by their range, multiplied, and scaled back."""
        for cast, scale in (node.inputs, node.inputs[::-1]) if node.dtype == "float32" else ():
            if cast.op != "cast" or (sums := cast.inputs[0]).op not in _PRODUCTS:
                continue
            source = _field(sums.inputs[0], 0)
            factors = scale.inputs if scale.op == "multiply" else [scale]
            others = [each for each in factors if _field(each, 1) is not source]
            if source and _field(sums.inputs[2], 2) is source and len(others) == len(factors) - 1:
                result = _product(cpu, sums, source.inputs[0], quantized_input=DYNAMIC)
                return result * others[0] if result and others else result
        return None

    @rule("ext.avg_pool")
    def mean(node: Node) -> Node | None:
        return _mean(cpu, node)

    return [dequantized, exact, dynamic, mean]


@rule("cast")
def scaling(node: Node) -> Node | None:
    """Sums become floats in their registers, after any constant has been added exactly."""
    data, offset = node.inputs[0], np.zeros((), "int32")
    adds = data.op == "add" and len(data.readers) == 1
    if adds and (term := per_channel(data.inputs[1], data.inputs[0])) is not None:
        data, offset = data.inputs[0], term
    pending = PendingKernel.sole(data)
    if not pending or (data.dtype, node.dtype) != ("int32", "float32"):
        return None
    layer = pending.layer._replace(quantized_output=())
    return pending.node_with(node, layer=layer, offset=pending.stages[-1].offset + offset)


def _range(activation: Activation, quantization: Quantization) -> list[float] | None:
    """The steps of `quantization` that are left by `activation`, if that is a clip or none."""
    name, *bounds = activation or ("clip", -np.inf, np.inf)
    if name != "clip":
        return None
    steps, limits = (
        np.array(bounds, "float32") / np.float32(quantization.scale),
        np.iinfo(quantization.dtype),
    )
    return steps.clip(limits.min - quantization.zero, limits.max - quantization.zero).tolist()


def _meets_ties(values: np.ndarray, scale: float) -> bool:
    """Whether `values`, over `scale`, lie halfway between integers more often than by accident.

    Scales that are round numbers do that. Only a true division then rounds as the model does.
    """
    near = abs(values.astype("float64") / scale % 1 - 0.5) < 1e-5
    return math.frexp(scale)[0] != 0.5 and bool(near.mean() > 1e-3)


@rule("ext.quantize")
def rounding(node: Node) -> Node | None:
    """A layer that takes integers also gives them."""
    pending, quantization = PendingKernel.sole(node.inputs[0]), quantized.quantization_of(node)
    if not (pending and quantization and pending.layer.quantized_input) or pending.residual:
        return None
    if (ends := _range(pending.layer.activation, quantization)) is None:
        return None
    stage, scale = pending.stages[-1], np.float32(quantization.scale)
    is_pool = (stage.weight == 1).all()  # whose float form rounds in an order of its own
    if not is_pool and _meets_ties(_STEPS[:, None] * stage.scale + stage.bias, float(scale)):
        return None
    layer = pending.layer._replace(activation=("clip", *ends), quantized_output=quantization[:2])
    stage = Stage(layer, stage.weight, stage.bias / scale, stage.scale / scale, stage.offset)
    return pending.node_with(node, stages=[*pending.stages[:-1], stage])


@rule("ext.quantize")
def blending(node: Node) -> Node | None:
    """The sum of a layer's bytes and others is formed in that layer's registers."""
    total, quantization, activation = node.inputs[0], quantized.quantization_of(node), ()
    if total.op == "ext.activation" and len(total.readers) == 1:
        total, activation = total.inputs[0], total.attributes["activation"]
    if total.op != "add" or len(total.readers) > 1 or not quantization:
        return None
    ends = _range(activation, quantization)
    for first, second in (total.inputs, total.inputs[::-1]) if ends else ():
        own, other = quantized.bytes_of(first), quantized.bytes_of(second)
        pending = PendingKernel.sole(own[0]) if own and len(first.readers) == 1 else None
        if not (own and other and pending and ends) or pending.residual:
            continue
        alike = (
            quantization.dtype == own[1].dtype == other[1].dtype
            and pending.layer.quantized_output == own[1][:2]
        )
        totals = _STEPS[:, None] * own[1].scale + _STEPS * other[1].scale
        if _meets_ties(totals, quantization.scale):
            continue
        if alike and extents.same_shape(first.shape, second.shape):
            factor, ratio = (each[1].scale / quantization.scale for each in (own, other))
            blend = Blend(
                factor, ratio, -ratio * other[1].zero, ends[0], ends[1], quantization.zero
            )
            layer = pending.layer._replace(blend=tuple(blend))
            return pending.node_with(node, layer=layer, residual=other[0])
    return None


ABSORBING = (scaling, rounding, blending)
