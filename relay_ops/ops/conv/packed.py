"""What the pipeline makes of convolutions and products whose weights are constants."""

import itertools
from typing import Any

from topi_ext.conv import compute
from topi_ext.conv.cpu import schedules as cpu
from topi_ext.conv.layers import METHODS, Layer
from topi_ext.index.picks import check_rows
from topi_ext.scalar import Int, product

from ... import infer_shape
from ...infer_shape import MAX_RANK, Type, require
from ...op import Op, define_op


def _define(name: str, doc: str) -> Op:
    def rule(
        data: Type,
        weights: Type,
        scale: Type | None = None,
        shift: Type | None = None,
        residual: Type | None = None,
        *others: Type,
        layers: tuple[tuple[Any, ...], ...],
        picks: tuple[compute.Pick, ...],
        repeat: int = 1,
        planar: bool = False,
        before: tuple[Any, ...] = (),
    ) -> Type:
        """{}

        The channels that `picks` name are each repeated, scaled, shifted and activated by `before`.
        Then come the `layers`; `residual` is added before the last one's activation.

        Parameters
        ----------
        data, others : (Tensor) Shape [batch, *spatial, channels], or channels first if `planar`;
            float32, or the integers that the first layer takes.
        weights : (Tensor) Those of each layer, packed as it says.
        scale : (Tensor) Shape [channels] or [batch, channels].
        shift : (Tensor) Shape [channels].
        residual : (Tensor) Of the result's shape.
        """
        chain, parts = list(itertools.starmap(Layer, layers)), [data, *others]
        for each in filter(None, (weights, scale, shift)):
            infer_shape.expect_dtype(each, ["float32"])
        for each in parts:
            infer_shape.expect_dtype(each, chain[0].quantized_input[:1] or ["float32"])
        infer_shape.expect_rank(data, 2, MAX_RANK)
        infer_shape.expect_shape(weights, [sum(compute.aligned(layer.size) for layer in chain)])
        batch, *extents = data.shape
        extents, axis = (extents[1:], 1) if planar else (extents[:-1], -1)
        for other in others:
            infer_shape.expect_shape(other, [batch, *extents, other.shape[-1]])
        for part, first, count in picks:
            require(
                first + count <= parts[part].shape[axis],
                "{} has too few channels",
                parts[part].name,
            )
        channels = repeat * sum(count for _, _, count in picks)
        if scale is not None:
            infer_shape.expect_shape(scale, [batch, channels][-scale.rank :])
        if shift is not None:
            infer_shape.expect_shape(shift, [channels])
        for layer in chain:
            infer_shape.expect_choice("method", layer.method, METHODS)
            require(
                layer.inputs == channels,
                "a layer takes {} channels, not {}",
                layer.inputs,
                channels,
            )
            extents, channels = layer.output_extents(extents), layer.outputs
        require(residual is not None or not chain[-1].blend, "a blend needs a residual")
        if residual is not None:
            infer_shape.expect_dtype(residual, [chain[-1].dtype])
            infer_shape.expect_shape(residual, [batch, *extents, channels])
        return Type((batch, *extents, channels), chain[-1].dtype)

    rule.__doc__ = (rule.__doc__ or "").format(doc)
    op = define_op(f"ext.packed_{name}", known_as=name)(rule)
    op.implement(compute.packed_conv, cpu=cpu.packed)
    op.flops(_flops)
    op.mixed_precision(lambda *_, **__: "never")
    return op


def _flops(_: Type, data: Type, *___: Any, layers: Any, planar: bool, **____: Any) -> Int:
    """Counted as if each layer were direct."""
    total, extents = 0, data.shape[2:] if planar else data.shape[1:-1]
    for layer in itertools.starmap(Layer, layers):
        before, extents = extents, layer.output_extents(extents)
        pixels = product(before if layer.method == "transposed" else extents)
        total += 2 * pixels * layer.taps * layer.outputs * layer.inputs // layer.groups
    return data.shape[0] * total


packed_conv_op = _define("conv", "Up to three layers with packed weights, in one kernel.")
packed_matmul_op = _define("matmul", "A product with packed weights.")


@define_op("ext.packed_rows", keeps_rows=lambda ids, **_: ids.rank > 0, known_as="gather")
def packed_rows_op(ids: Type, weights: Type, *, layer: tuple[Any, ...]) -> Type:
    """An embedding that is tied to a product: for each of `ids`, the weights of that output.

    Parameters
    ----------
    ids : (Tensor) int32 or int64. Negative ones count from the end.
    weights : (Tensor) Those of `layer`, packed as it says.
    """
    infer_shape.expect_dtype(ids, infer_shape.INDICES)
    infer_shape.expect_dtype(weights, ["float32"])
    infer_shape.expect_shape(weights, [compute.aligned(Layer(*layer).size)])
    return weights.with_shape([*ids.shape, Layer(*layer).inputs])


packed_rows_op.implement(
    compute.packed_rows, checks=lambda ids, _, layer, **__: check_rows(ids, Layer(*layer).outputs)
)
packed_rows_op.mixed_precision(lambda *_, **__: "never")
packed_rows_op.sample_inputs(
    lambda random, ids, *_, **__: {"ids": random.integers(1, size=ids.shape)}
)
