"""Converters of products, softmax and norms."""

import functools
from typing import Any

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node

from ... import tensors
from ...recipes import indexing, norms, padding, reductions
from ...tensors import along, cast, dtype, scalar, shape
from ..converters import OnnxNode, converter, microsoft, standard
from ..dtypes import dtype_named
from .activations import FUSED, activated


@standard("MatMul")
def _matmul(node: OnnxNode) -> Node:
    return relay_ops.matmul(*node.inputs)


@microsoft("FusedMatMul TransposeMatMul", "alpha transA transB transBatchA transBatchB", inputs=2)
def _fused_matmul(node: OnnxNode) -> Node:
    """``transBatch`` says that the rows lie before the batch. A vector is not transposed."""
    get, operands = node.attributes.get, []
    for x, letter in zip(node.inputs, "AB", strict=True):
        x = tensors.move_axis(x, 0, -2) if get(f"transBatch{letter}") else x
        operands.append(tensors.move_axis(x, -1, -2) if get(f"trans{letter}") and x.rank > 1 else x)
    product = relay_ops.matmul(*operands)
    return product if get("alpha", 1) == 1 else product * scalar(get("alpha", 1), product)


@microsoft("FusedGemm", f"alpha beta transA transB {FUSED}", inputs=3)
def _fused_gemm(node: OnnxNode) -> Node:
    return activated(node, _gemm(node))


@standard("Gemm", "alpha beta broadcast transA transB")
def _gemm(node: OnnxNode) -> Node:
    def times(value: Node, name: str) -> Node:
        factor = node.attributes.get(name, 1)
        if "int" in dtype(value) and factor % 1:
            raise ValueError(f"{name}={factor} is not supported on integers")
        return value if factor == 1 else value * scalar(factor, value)

    (a, b), flips = node.inputs[:2], [bool(node.attributes.get(f"trans{k}")) for k in "AB"]
    if node.opset < 7 and tensors.rank(a) > 2:  # as Caffe2 exported it
        a = tensors.reshape(a, [shape(a)[0], -1])
    product = times(relay_ops.matmul(a, b, transpose_a=flips[0], transpose_b=flips[1]), "alpha")
    if node.input(2) is None or node.attributes.get("beta") == 0:
        return product
    return stock.add(product, times(node.inputs[2], "beta"))


@converter(
    "LinearRegressor",
    domain="ai.onnx.ml",
    opsets=range(1, 2),
    attributes=["coefficients", "intercepts", "post_transform", "targets"],
)
def _linear_regressor(node: OnnxNode) -> Node:
    node.choice("post_transform", ("NONE",))
    x, get = cast(node.inputs[0], "float32"), node.attributes.get
    weight = tensors.reshape(
        stock.const(node.required("coefficients"), "float32"), [get("targets", 1), -1]
    )
    rows = stock.expand_dims(x, 0) if tensors.rank(x) == 1 else x
    return relay_ops.matmul(rows, weight, transpose_b=True) + get("intercepts", 0)


@standard("Softmax LogSoftmax", "axis")
def _softmax(node: OnnxNode) -> Node:
    """Before opset 13, all axes from `axis` on count as one."""
    x, log = node.inputs[0], node.op_type == "LogSoftmax"
    axis = tensors.axis(x, node.attributes.get("axis", -1 if node.opset >= 13 else 1))
    if node.opset >= 13 or axis == tensors.rank(x) - 1:
        return relay_ops.softmax(x, axis, log=log)
    flat = tensors.reshape(x, [*shape(x)[:axis], tensors.product(shape(x)[axis:])])
    return tensors.reshape(relay_ops.softmax(flat, log=log), shape(x))


def _affine(x: Node, scale: Node, shift: Node | None) -> Node:
    """The pipeline takes a scale and a shift of the right shape into the kernel of a norm."""
    x = stock.multiply(cast(x, dtype(scale)), scale)
    return x if shift is None else stock.add(x, shift)


def _stashed(node: OnnxNode) -> Node:
    """The input, in a dtype whose statistics are at least as precise as `stash_type` asks."""
    wanted = dtype_named(node.attributes.get("stash_type", "FLOAT"))
    return cast(node.inputs[0], wanted) if wanted == "float64" else node.inputs[0]


@standard(
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization", "axis epsilon stash_type"
)
def _norm(node: OnnxNode) -> list[Node]:
    x, get = _stashed(node), node.attributes.get
    norm = relay_ops.layer_norm if node.op_type == "LayerNormalization" else relay_ops.rms_norm
    axis, epsilon = get("axis", -1), get("epsilon", 1e-5)
    result = _affine(norm(x, axis=axis, epsilon=epsilon), node.inputs[1], node.input(2))
    if node.outputs == 1 or node.op_type != "LayerNormalization":
        return [result]
    mean, variance = norms.moments(x, range(tensors.axis(x, axis), tensors.rank(x)))
    statistics = mean, scalar(1, mean) / stock.sqrt(variance + scalar(epsilon, mean))
    return [result, *(cast(each, dtype_named(get("stash_type", "FLOAT"))) for each in statistics)]


def _is_all(x: Node, value: float) -> bool:
    return x.value is not None and bool((x.value == value).all())


@standard("GroupNormalization", "epsilon num_groups stash_type")
@standard("InstanceNormalization", "epsilon")
def _group_norm(node: OnnxNode) -> Node:
    """Before opset 21, GroupNormalization had a scale and a shift per group."""
    x, parameters, by_group = _stashed(node), node.inputs[1:], node.op_type.startswith("Group")
    if tensors.rank(x) < 2 or any(tensors.rank(each) != 1 for each in parameters):
        raise ValueError("it needs a batch and channels, and vectors to scale and shift by")
    count = shape(parameters[0])[0]
    groups = node.required("num_groups") if by_group else count
    if not by_group or node.opset >= 21:
        x = tensors.assume(x, [None, count, *shape(x)[2:]])
    normalized = norms.group_norm(x, groups, node.attributes.get("epsilon", 1e-5))
    if not by_group and all(map(_is_all, parameters, (1, 0))):  # how PyTorch spells a group norm
        return normalized
    if by_group and node.opset < 21 and count == groups:
        parameters = [
            stock.take(each, tensors.count_to(shape(x)[1]) / (shape(x)[1] // groups), 0)
            for each in parameters
        ]
    return _affine(normalized, *(along(each, 1, tensors.rank(x)) for each in parameters))


@standard("BatchNormalization SpatialBN", "epsilon is_test momentum spatial training_mode")
def _batch_norm(node: OnnxNode) -> Node:
    node.choice("training_mode", (0,))
    x, epsilon = node.inputs[0], node.attributes.get("epsilon", 1e-5)
    if node.attributes.get("spatial", 1) or node.type(1).rank == 1:
        return norms.batch_norm(x, node.inputs[1:], min(tensors.rank(x) - 1, 1), epsilon)
    flat, parameters = tensors.reshape(x, [shape(x)[0], -1]), node.inputs[1:]
    vectors = [tensors.reshape(each, [-1]) for each in parameters]
    return tensors.reshape(norms.batch_norm(flat, vectors, 1, epsilon), shape(x))


@standard("MeanVarianceNormalization", "axes epsilon")
def _mean_variance_norm(node: OnnxNode) -> Node:
    x, get = node.inputs[0], node.attributes.get
    mean, variance = norms.moments(
        x, tensors.axes(x, get("axes", (0, 2, 3)) or range(tensors.rank(x)))
    )
    spread = stock.sqrt(variance) + scalar(get("epsilon", 1e-9), mean)
    return cast((tensors.widened(x) - mean) / spread, dtype(x))


@standard("LpNormalization", "axis p")
def _lp_norm(node: OnnxNode) -> Node:
    x = tensors.widened(node.inputs[0])
    axes, zero = [tensors.axis(x, node.attributes.get("axis", -1))], scalar(0, x)
    if node.choice("p", (2, 1)) == 2:
        norm = stock.sqrt(reductions.total(x * x, axes, True))
    else:
        norm = reductions.total(stock.abs(x), axes, True)
    return cast(stock.where(stock.equal(norm, zero), zero, x / norm), node.type().dtype)


@standard("LRN", "alpha beta bias size")
def _local_response_norm(node: OnnxNode) -> Node:
    x, size, get = tensors.widened(node.inputs[0]), node.required("size"), node.attributes.get
    if size <= 0 or tensors.rank(x) < 2:
        raise ValueError("it needs a positive size, and channels")
    widths = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (tensors.rank(x) - 2)]
    squares = padding.pad(x * x, widths)
    near = (relay_ops.slice(squares, at, at + 1 - size or None, None, 1) for at in range(size))
    total = functools.reduce(stock.add, near) * scalar(get("alpha", 1e-4) / size, x)
    divisor = stock.power(total + scalar(get("bias", 1), x), scalar(get("beta", 0.75), x))
    return cast(x / divisor, node.type().dtype)


@microsoft("SkipLayerNormalization", "epsilon", inputs=5)
@microsoft("SkipSimplifiedLayerNormalization", "epsilon", inputs=4)
def _skip_layer_norm(node: OnnxNode) -> list[Node | None]:
    x, skip, scale, shift, bias = map(node.input, range(5))
    norm: Any = relay_ops.layer_norm
    if "Simplified" in node.op_type:
        norm, shift, bias = relay_ops.rms_norm, None, shift
    terms = [each for each in (x, skip, bias) if each is not None]
    total = functools.reduce(stock.add, terms)
    normalized = norm(total, epsilon=node.attributes.get("epsilon", 1e-12))
    return [_affine(normalized, scale, shift), None, None, total]


@microsoft("EmbedLayerNormalization", "epsilon mask_index_type", inputs=9)
def _embed_layer_norm(node: OnnxNode) -> list[Node]:
    ids, segments, words, places, kinds, scale, shift, mask, positions = map(node.input, range(9))
    positions = tensors.count_to(shape(ids)[1]) if positions is None else positions
    pairs = [(words, ids), (places, positions), (kinds, segments)]
    terms = (indexing.take(table, at, 0, from_end=False) for table, at in pairs if at is not None)
    total = functools.reduce(stock.add, terms)
    normalized = relay_ops.layer_norm(total, epsilon=node.attributes.get("epsilon", 1e-12))
    lengths = tensors.broadcast_to(stock.const(0), shape(ids)[:1])
    lengths = lengths if mask is None else reductions.total(mask, [1])
    return [_affine(normalized, scale, shift), lengths, total]
