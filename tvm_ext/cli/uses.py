"""The uses of the plugin's ops in a model, each of which ``run`` times alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_ops.graph import nodes
from relay_ops.graph.builder import building
from relay_ops.graph.nodes import Node
from relay_ops.graph.rewriting import Graph, frozen
from relay_ops.infer_shape import Type
from relay_ops.op import Op, registered_ops
from topi_ext.scalar import known
from topi_ext.window import Window

from ..build.compiling import build
from .baseline import Session

#: The plugin's other ops are so many in a whole network that only the profile shows them.
_FAMILIES = tuple(
    f"relay_ops.ops.{each}" for each in ("pool", "ragged", "copy.slice", "copy.split", "copy.empty")
)


@dataclass
class Use:
    """An op, on arguments in the layout that they have in the compiled model."""

    op: Op
    attributes: Mapping[str, Any]
    arguments: Sequence[np.ndarray]
    count: int = 0

    @property
    def detail(self) -> str:
        """The shape of the first input, and the attributes that say most about the work."""
        found = self.attributes
        words, window = [_times(self.arguments[0].shape)], found.get("window")
        if isinstance(window, Window):
            size = (
                f"kernel {_times(window.kernel)}"
                if window.kernel
                else f"to {_times(window.output_size)}"
            )
            strides = f"stride {_times(window.strides)}" if set(window.strides) - {1} else ""
            words += [window.layout, size, strides]
        words += [f"{name} {found[name]}" for name in ("mode", "axis") if name in found]
        return ", ".join(filter(None, words))

    def alone(self) -> Graph:
        """A new graph of just this use."""
        types = {f"input{i}": Type(x.shape, x.dtype.name) for i, x in enumerate(self.arguments)}
        with building():
            inputs = nodes.inputs_named(types)
            return Graph(nodes.make(self.op.name, inputs, self.attributes), inputs)


def _times(values: Sequence[Any]) -> str:
    return "x".join(map(str, values))


def _is_timed_alone(node: Node) -> bool:
    op = registered_ops().get(node.op)
    if op is None or node.symbols:
        return False
    return op.rule.__module__.startswith(_FAMILIES) or not op.name.startswith("ext.")


def _any_values_do(node: Node) -> bool:
    """Whether an op may be timed on made-up values of this argument."""
    return known(*node.shape) and node.dtype in ("float16", "float32", "float64")


def _nested(graph: Graph) -> list[Node]:
    return [*graph.nodes(), *(node for inner in graph.subgraphs() for node in _nested(inner))]


def distinct(graph: Graph, arrays: Sequence[np.ndarray], target: Any) -> list[Use]:
    """Each use in a graph that has been built, with the arguments that it gets on `arrays`.

    What a branch or a loop computes cannot be read from outside it. The graph is used up.
    """
    calls = list(filter(_is_timed_alone, _nested(graph)))
    operands = {call: list(call.inputs) for call in calls}
    actual = dict(zip(graph.inputs, arrays, strict=True))
    read = {x for call in calls for x in call.inputs if not _any_values_do(x) and x not in actual}
    actual |= {each: each.value for each in read if each.op == "constant"}
    if wanted := [each for each in graph.nodes() if each in read and each not in actual]:
        with graph.scope():
            graph.result = nodes.pack(wanted)
        actual |= zip(wanted, Session(build(graph, target), arrays).outputs, strict=True)
    uses: dict[Any, Use] = {}
    for call, inputs in operands.items():
        if all(each in actual or _any_values_do(each) for each in inputs):
            values = [actual[each] if each in actual else _random(each) for each in inputs]
            types = tuple((value.shape, str(value.dtype)) for value in values)
            use = Use(registered_ops()[call.op], call.attributes, values)
            uses.setdefault(
                (call.op, frozen(sorted(call.attributes.items())), types), use
            ).count += 1
    return list(uses.values())


def _random(node: Node) -> np.ndarray:
    return np.asarray(np.random.default_rng(0).random(node.shape, "float32"), node.dtype)
