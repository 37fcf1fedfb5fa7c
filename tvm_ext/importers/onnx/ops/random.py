"""Converters of the random ops.

Each element is a hash of its position, of the seed or else the node's name, and of the number of
calls so far.
"""

import functools
import hashlib
import math
from collections.abc import Sequence

from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from relay_ops.ops.draws import draw_op
from topi_ext.scalar import Int

from ... import tensors
from ...recipes import reductions
from ...tensors import cast, scalar, shape
from ..converters import OnnxNode, standard
from ..dtypes import dtype_named

#: The shifts and factors of SplitMix64.
_GOLDEN, _ROUNDS = 0x9E3779B97F4A7C15, ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def _mixed(bits: Node) -> Node:
    for shift, factor in _ROUNDS:
        bits = stock.bitwise_xor(bits, stock.right_shift(bits, scalar(shift, bits)))
        bits *= scalar(factor, bits)
    return bits


def _uniform(node: OnnxNode, sizes: Sequence[Int], stream: int = 0) -> Node:
    """float32 strictly between 0 and 1."""
    seed = repr((node.attributes.get("seed", node.name), stream)).encode()
    bits = stock.cast(tensors.count_to(tensors.product(sizes)), "uint64")
    c = functools.partial(scalar, like=bits)
    start = stock.const(int.from_bytes(hashlib.sha256(seed).digest()[:7], "little"), "int64")
    drawn = draw_op(start, repeats="seed" in node.attributes, name=f"{node.name} {stream}")
    bits = _mixed(bits * c(_GOLDEN) + _mixed(stock.cast(drawn, "uint64")))
    odd = stock.cast(stock.bitwise_or(stock.right_shift(bits, c(40)), c(1)), "float32")
    return tensors.reshape(odd * scalar(2**-24, odd), sizes)


@standard("RandomNormal", "dtype mean scale seed shape")
@standard("RandomNormalLike", "dtype mean scale seed")
@standard("RandomUniform", "dtype high low seed shape")
@standard("RandomUniformLike", "dtype high low seed")
def _random(node: OnnxNode) -> Node:
    like, get = node.op_type.endswith("Like"), node.attributes.get
    sizes = shape(node.inputs[0]) if like else list(node.required("shape"))
    dtype = (
        node.type().dtype
        if like and "dtype" not in node.attributes
        else dtype_named(get("dtype", 1))
    )
    values = _uniform(node, sizes)
    if "Normal" in node.op_type:  # by Box and Muller
        radius = stock.sqrt(stock.log(values) * scalar(-2, values))
        values = radius * stock.cos(_uniform(node, sizes, 1) * scalar(2 * math.pi, values))
        start, width = get("mean", 0), get("scale", 1)
    else:
        start, width = get("low", 0), get("high", 1) - get("low", 0)
    return cast(values * scalar(width, values) + scalar(start, values), dtype)


@standard("Bernoulli", "dtype seed")
def _bernoulli(node: OnnxNode) -> Node:
    x, wanted = node.inputs[0], node.attributes.get("dtype")
    hits = _uniform(node, shape(x)) < cast(x, "float32")
    return cast(hits, dtype_named(wanted) if wanted else node.type().dtype)


@standard("Multinomial", "dtype sample_size seed")
def _multinomial(node: OnnxNode) -> Node:
    """The largest of the logits, once each has Gumbel noise."""
    logits, count = cast(node.inputs[0], "float32"), node.attributes.get("sample_size", 1)
    batch, classes = shape(logits)
    noise = stock.log(-stock.log(_uniform(node, [batch, count, classes])))
    drawn = reductions.position_of_largest(stock.expand_dims(logits, 1) - noise, 2)
    return cast(drawn, dtype_named(node.attributes.get("dtype", "INT32")))
