"""Stock's convolutions, products, batch norms and resizes, in the plugin's terms."""

import numpy as np

from topi_ext.scalar import known

from ..graph import extents, nodes, vocabulary
from ..graph.nodes import Node, reshape, stock, transpose
from ..graph.rewriting import rule
from ..graph.vocabulary import both_ends, per_axis
from ..infer_shape import FLOATS, NUMBERS, Type
from ..ops.conv.conv import conv_op, conv_transpose
from ..ops.matmul.matmul import matmul
from ..ops.resize.resize import resize

CONVOLUTIONS = [f"nn.conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")]
_PRODUCTS = ("nn.dense", "nn.matmul", "nn.batch_matmul")
_NEAREST_COORDINATES = ("half_pixel", "asymmetric")
_LINEAR_COORDINATES = (*_NEAREST_COORDINATES, "align_corners", "pytorch_half_pixel")


def _is_float32(node: Node) -> bool:
    return all(isinstance(x.type, Type) and x.dtype == "float32" for x in (node, *node.inputs))


def _operands(node: Node) -> list[Node]:
    """In the dtype of the result."""
    return [stock("cast", x, dtype=node.dtype) if x.dtype != node.dtype else x for x in node.inputs]


def _along(vector: Node, axis: int, rank: int) -> Node:
    """`vector`, shaped to broadcast along `axis`."""
    return (
        stock("expand_dims", vector, axis=1, num_newaxis=rank - axis - 1)
        if axis < rank - 1
        else vector
    )


@rule(*CONVOLUTIONS)
def convolution(node: Node) -> Node | None:
    """Channels last, between two transpositions that `transposes` then moves out of the way."""
    return as_plugins(node) if _is_float32(node) else None


def as_plugins(node: Node) -> Node | None:
    """A stock convolution of any dtype as the plugin's, if its layouts are plain."""
    found, rank = node.attributes, node.rank - 2
    data, weight = _operands(node)
    layout, order, letters = found["data_layout"], found["kernel_layout"], "DHW"[-rank:]
    plain = sorted(layout) == sorted(f"NC{letters}") and sorted(order) == sorted(f"OI{letters}")
    if not (plain and found["out_layout"] in ("", layout)):
        return None
    if not (known(*weight.shape) and all(weight.shape)):
        return None
    strides, dilation = (per_axis(found[key], rank) for key in ("strides", "dilation"))
    padding, groups = both_ends(found["padding"], rank), found["groups"]
    if node.op.endswith("transpose"):
        weight = transpose(weight, list(map(order.index, f"IO{letters}")))
        geometry, extra = (strides, padding, dilation), per_axis(found["output_padding"], rank)
        return conv_transpose(
            data, weight, None, *geometry, groups, output_padding=extra, layout=layout
        )
    weight = transpose(weight, list(map(order.index, f"{letters}IO")))
    *kernel, inputs, outputs = weight.shape
    if outputs == groups > 1 < inputs and extents.same(
        node.shape[layout.index("C")], inputs * outputs
    ):
        # Stock's other form of a depthwise weight: [channels, multiplier] for [outputs, 1].
        turned = transpose(weight, [*range(rank), rank + 1, rank])
        weight = stock("reshape", turned, newshape=(*kernel, 1, inputs * outputs))
    last = f"N{letters}C"
    result = conv_op(
        transpose(data, list(map(layout.index, last))),
        weight,
        kernel=tuple(kernel),
        strides=strides,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )
    return transpose(result, list(map(last.index, layout)))


@rule(*_PRODUCTS)
def product_of(node: Node) -> Node | None:
    """All three are one op here."""
    return _as_matmul(node) if _is_float32(node) else None


def _as_matmul(node: Node) -> Node | None:
    if node.inputs[1].rank < 2:
        return None
    a, b = (bool(node.attributes.get(f"transpose_{each}", each == "b")) for each in "ab")
    return matmul(*_operands(node), transpose_a=a, transpose_b=b)


@rule(*CONVOLUTIONS, *_PRODUCTS)
def any_layer(node: Node) -> Node | None:
    """In any dtype."""
    if not all(isinstance(x.type, Type) and x.dtype in NUMBERS for x in (node, *node.inputs)):
        return None
    if all(each.op == "cast" and _rounds_back(each) for each in node.readers):
        return None
    return _as_matmul(node) if node.op in _PRODUCTS else as_plugins(node)


def _rounds_back(cast: Node) -> bool:
    layer = cast.inputs[0]
    is_half = cast.dtype in ("float16", "bfloat16") and layer.dtype == "float32"
    return is_half and all(each.dtype == cast.dtype for each in layer.inputs)


@rule("cast")
def half_layer(node: Node) -> Node | None:
    """Ours sum 16-bit floats in float32 in any case, and only such operands take tensor cores."""
    (layer,) = node.inputs
    is_layer = layer.op in (*CONVOLUTIONS, *_PRODUCTS) and _rounds_back(node)
    return layer.on(*layer.inputs, out_dtype="") if is_layer else None


@rule("nn.bias_add", "nn.prelu")
def per_channel(node: Node) -> Node | None:
    """As plain arithmetic, which needs no layout."""
    if node.dtype not in FLOATS or node.inputs[1].rank != 1:
        return None
    data, vector = node.inputs[0], _along(node.inputs[1], node.attributes["axis"], node.rank)
    if node.op == "nn.bias_add":
        return data + vector
    return stock("where", stock("less", data, nodes.like(data, 0)), data * vector, data)


@rule("item")
def inference_only(node: Node) -> Node | None:
    """A batch norm with constant statistics is a scale and a shift, and dropout is nothing."""
    (whole,), found = node.inputs, node.inputs[0].attributes
    if node.attributes["index"] or whole.op not in ("nn.batch_norm", "nn.dropout"):
        return None
    data, *weights = whole.inputs
    if whole.op == "nn.dropout":
        return data
    if data.dtype != "float32" or any(each.value is None for each in weights):
        return None
    gamma, beta, mean, variance = (each.value.astype("float64") for each in weights)
    scale = (gamma if found["scale"] else 1) / np.sqrt(variance + found["epsilon"])
    shift = (beta if found["center"] else 0) - mean * scale
    column = [-1, *[1] * (data.rank - found["axis"] - 1)]
    return data * scale.reshape(column) + shift.reshape(column)


@rule("cast", "copy")
def drop_no_op(node: Node) -> Node | None:
    """A cast to the same dtype. Outputs get their copies back at the end."""
    return node.inputs[0] if node.dtype == node.inputs[0].dtype else None


@rule("image.resize1d", "image.resize2d", "image.resize3d", "nn.upsampling")
def resizing(node: Node) -> Node | None:
    """Stock nudges positions before it rounds them, so `nearest` agrees at whole factors only."""
    data, found, layout = node.inputs[0], node.attributes, node.attributes["layout"]
    if not (_is_float32(node) and layout.isalpha() and layout.isupper()):
        return None
    axes = [layout.index(letter) for letter in "DHW" if letter in layout]
    sizes, before = ([each.shape[axis] for axis in axes] for each in (node, data))
    if not (known(*sizes, *before) and all(sizes) and all(before)):
        return None
    usual = "align_corners" if found.get("align_corners") else "asymmetric"
    coordinates = found.get("coordinate_transformation_mode", usual)
    if found["method"] in ("linear", "bilinear") and coordinates in _LINEAR_COORDINATES:
        return resize(data, sizes, axes=axes, method="linear", coordinates=coordinates)
    whole = not any(size % extent for size, extent in zip(sizes, before, strict=True))
    given = found.get("rounding_method", "")
    rounding = {"": "floor", "round": "round_prefer_ceil"}.get(given, given)
    if found["method"] == "nearest_neighbor" and whole and coordinates in _NEAREST_COORDINATES:
        return resize(data, sizes, axes=axes, coordinates=coordinates, rounding=rounding)
    return None


@rule("ext.matmul")
def keep_rows_apart(node: Node) -> Node | None:
    """Stock's importers flatten the rows for a product; that would come between it and its bias."""
    a, b = node.inputs
    if a.op not in vocabulary.RESHAPES or b.rank != 2 or node.attributes["a_axes"]:
        return None
    source = a.inputs[0]
    if source.rank <= a.rank or not extents.same(source.shape[-1], a.shape[-1]):
        return None
    wanted = all(each.op in vocabulary.RESHAPES for each in node.readers)
    return reshape(node.on(source, b), node.shape) if wanted else None


@rule("ext.matmul", "ext.conv", "ext.conv_transpose")
def widen_halves(node: Node) -> Node | None:
    """A CPU multiplies float16 as float32 in any case, and then takes the fast kernels."""
    if node.dtype != "float16":
        return None
    wide = node.on(*(stock("cast", each, dtype="float32") for each in node.inputs))
    return stock("cast", wide, dtype="float16")


@rule("ext.matmul")
def read_transposed(node: Node) -> Node | None:
    """On a CPU, only the kernel of float32 can."""
    return _in_place(node) if node.dtype == "float32" else None


@rule("ext.matmul")
def read_any_transposed(node: Node) -> Node | None:
    """On a GPU, all can."""
    return _in_place(node)


def _in_place(node: Node) -> Node | None:
    """An operand is read in place, unless neither of its last two axes then runs along memory."""
    for at, key in enumerate(("a_axes", "b_axes")):
        operand = node.inputs[at]
        if operand.op == "transpose":
            order = operand.attributes["axes"]
            order = tuple(order[axis] for axis in node.attributes[key] or range(operand.rank))
            if operand.rank - 1 in order[-2:]:
                inputs = [*node.inputs[:at], operand.inputs[0], *node.inputs[at + 1 :]]
                return node.on(*inputs, **{key: () if list(order) == sorted(order) else order})
    return None


_COMMON = (per_channel, inference_only, drop_no_op, resizing, keep_rows_apart)
RULES = (convolution, product_of, *_COMMON, widen_halves)
ON_GPU = (any_layer, half_layer, *_COMMON)
