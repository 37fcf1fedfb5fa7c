"""Layers with constant weights, while they take in their neighbours and before they are packed.

A pending kernel is a node that exists only within the packing step.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from topi_ext.activation.compute import Activation
from topi_ext.conv import methods
from topi_ext.conv.compute import Pick, aligned
from topi_ext.conv.layers import Layer

from ..graph import extents
from ..graph.nodes import Node, deferred, transpose
from ..graph.rewriting import rule
from ..infer_shape import Type
from ..op import registered_ops
from ..ops.conv.conv import layer_of
from ..ops.conv.packed import packed_conv_op, packed_matmul_op

_OPTIONAL = ("scale", "shift", "residual")


@dataclass(frozen=True, eq=False, repr=False)
class Stage:
    """A layer, its weights of shape [*kernel, inputs of a group, outputs], and its biases.

    If it takes integers, each output is ``(sum + offset) * scale + bias``. Weights in blocks have
    the scales `blocks` and any zero points `zeros`, of shape [blocks, outputs].
    """

    layer: Layer
    weight: np.ndarray
    bias: np.ndarray
    scale: np.ndarray
    offset: np.ndarray
    blocks: np.ndarray | None = None
    zeros: np.ndarray | None = None

    @classmethod
    def plain(cls, layer: Layer, weight: np.ndarray) -> "Stage":
        """One that gives its bare sums."""
        zeros = np.zeros(layer.outputs, "float32")
        return cls(layer, weight, zeros, zeros + 1, zeros.astype("int64"))

    def of_outputs(self, change: Callable[[str], np.ndarray]) -> "Stage":
        """With `change(name)` for each array, all of which have the outputs last."""
        arrays = {k: change(k) for k, x in vars(self).items() if isinstance(x, np.ndarray)}
        return Stage(self.layer._replace(outputs=len(arrays["bias"])), **arrays)


@dataclass(frozen=True, eq=False, repr=False)
class PendingKernel:
    """The arguments of `ext.packed_conv`, with weights that can still be changed."""

    stages: Sequence[Stage]
    parts: Sequence[Node]
    picks: Sequence[Pick]
    scale: Node | None = None
    shift: Node | None = None
    residual: Node | None = None
    repeat: int = 1
    planar: bool = False
    before: Activation = ()

    @classmethod
    def of(cls, node: Node) -> "PendingKernel":
        """The pending kernel that `node` is, on its present inputs."""
        pending, inputs = node.attributes["pending"], iter(node.inputs)
        parts = [next(inputs) for _ in pending.parts]
        return dataclasses.replace(
            pending,
            parts=parts,
            **{key: next(inputs) for key in _OPTIONAL if getattr(pending, key)},
        )

    @classmethod
    def sole(cls, node: Node) -> "PendingKernel | None":
        """`of`, if `node` is a pending kernel that only one other reads."""
        return cls.of(node) if node.op == "pending" and len(node.readers) == 1 else None

    @classmethod
    def alone(cls, stage: Stage, data: Node) -> "PendingKernel":
        """One layer on all of `data`."""
        layer, repeat = methods.channelwise(stage.layer)
        pending = cls([stage], [data], [(0, 0, stage.layer.inputs)], repeat=repeat)
        return pending.changed(layer=layer)

    @property
    def layer(self) -> Layer:
        """The last layer."""
        return self.stages[-1].layer

    @property
    def whole_input(self) -> Node | None:
        """The one tensor whose channels are read, if it is all of them and as they lie."""
        (part, *others), channels = self.parts, self.stages[0].layer.inputs // self.repeat
        whole = (
            not others
            and list(self.picks) == [(0, 0, channels)]
            and extents.same(part.shape[-1], channels)
        )
        return part if whole and not self.planar else None

    @property
    def is_prepared(self) -> bool:
        """Whether anything is done to the input on its way in."""
        return bool(self.scale or self.shift or self.before or self.repeat > 1)

    def changed(self, **changes: Any) -> "PendingKernel":
        """With other fields. `layer`, `weight`, `bias` and `offset` are those of the last stage.

        That stage's results, less their biases, are multiplied by any `factor`.
        """
        last, names = self.stages[-1], ("layer", "weight", "bias", "offset")
        own = {key: changes.pop(key) for key in names if key in changes}
        if "factor" in changes:
            key = "scale" if last.layer.quantized_input or last.layer.format.block else "weight"
            own[key] = getattr(last, key) * changes.pop("factor")
        stages = [*self.stages[:-1], dataclasses.replace(last, **own)]
        return dataclasses.replace(self, **{"stages": stages, **changes})

    def node(self, like: Node) -> Node:
        """As a node with the pixels of `like`."""
        inputs = [*self.parts, *filter(None, (getattr(self, key) for key in _OPTIONAL))]
        result = like.type.with_extent(-1, self.layer.outputs).with_dtype(self.layer.dtype)
        return Node("pending", inputs, {"pending": self}, result)

    def node_with(self, like: Node, **changes: Any) -> Node:
        """`changed`, as a `node`."""
        return self.changed(**changes).node(like)


def layer_in(node: Node, values: np.ndarray) -> tuple[Layer, Node, np.ndarray] | None:
    """A convolution or product whose weights are `values`: its layer, input and weights."""
    data, found = node.inputs[0], node.attributes
    if node.dtype != "float32" or not values.size:
        return None
    if node.op != "ext.matmul":
        op = registered_ops()[node.op]
        return layer_of(op, values.shape, **op.arrange([], found)[1]), data, values
    values = values.transpose(found["b_axes"] or range(values.ndim))
    if data.rank != node.rank or values.size != math.prod(values.shape[-2:]):
        return None
    values, data = (
        values.reshape(values.shape[-2:]),
        transpose(data, found["a_axes"] or range(data.rank)),
    )
    return Layer("direct", len(values), values[0].size, (), (), (), ()), data, values


@rule("ext.conv", "ext.conv_transpose", "ext.matmul")
def start(node: Node) -> Node | None:
    """A float32 layer whose weights are constants."""
    weight, *bias = (each.value for each in node.inputs[1:])
    if any(each is None for each in (weight, *bias)) or not (found := layer_in(node, weight)):
        return None
    layer, data, values = found
    pending = PendingKernel.alone(Stage.plain(layer, values), data)
    return pending.node_with(node, bias=bias[0]) if bias else pending.node(node)


def packed_op(node: Node) -> Node:
    """The op that a finished pending kernel stands for."""
    pending = PendingKernel.of(node)
    stages = pending.stages

    def packed() -> np.ndarray:
        parts = [
            s.layer.pack(s.weight, s.bias, s.scale, s.offset, s.blocks, s.zeros) for s in stages
        ]
        if [len(each) for each in parts] == sizes[:1]:
            return parts[0]
        return np.concatenate(list(map(np.resize, parts, sizes)))

    sizes = [aligned(stage.layer.size) for stage in stages]
    op = packed_conv_op if pending.layer.kernel else packed_matmul_op
    return op(
        pending.parts[0],
        deferred(Type((sum(sizes),), "float32"), packed),
        pending.scale,
        pending.shift,
        pending.residual,
        *pending.parts[1:],
        layers=tuple(stage.layer.stored for stage in pending.stages),
        picks=tuple(pending.picks),
        repeat=pending.repeat,
        planar=pending.planar,
        before=pending.before,
    )
