"""What stock TVM makes of a model, or of one of the plugin's ops: the baseline of ``run``."""

import contextlib
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from relay_ops.graph import nodes
from relay_ops.graph.nodes import Node, stock
from relay_ops.graph.rewriting import Graph, rule
from relay_ops.op import as_list, registered_ops
from relay_ops.rewrite import pipeline
from relay_ops.rewrite.copies import runs_of
from topi_ext.compat import HAS_RELAY
from topi_ext.scalar import known
from topi_ext.window import Slide

from ..build.native import modules


def imported_by_stock(proto: onnx.ModelProto, shapes: Mapping[str, Sequence[int]]) -> Any:
    """The module that the installed TVM's own importer gives."""
    listed = {name: list(shape) for name, shape in shapes.items()} or None
    # They print the node that they fail on, and warn of every name that they change.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not HAS_RELAY:
            from tvm import relax
            from tvm.relax.frontend.onnx import from_onnx

            return relax.transform.DecomposeOpsForInference()(from_onnx(proto, listed))
        from tvm import relay

        from relay_ops.workarounds.diagnostics import quietly

        from ..workarounds.stock_onnx import mended

        with quietly(), mended():
            return relay.frontend.from_onnx(proto, listed)[0]


def expect_no_empty_tensor(graph: Graph) -> None:
    """Stock mishandles them, and they may crash it."""
    sizes = (n for node in graph.nodes() for n in nodes.axes_of(node.type))
    results = [n for node in graph.results for n in nodes.axes_of(node.type)]
    if 0 in filter(known, [*sizes, *results]):
        raise NotImplementedError("stock cannot express empty tensors")


def in_stock_ops(graph: Graph) -> Any:
    """`graph` as a module of stock's ops, op for op."""
    pipeline.run(graph, [lambda each: each.rewrite([_as_stock])])
    ours = (registered_ops().get(node.op) for node in graph.nodes())
    if left := sorted({op.label for op in ours if op}):
        raise NotImplementedError(f"stock cannot express {', '.join(left)}")
    return modules.module_of(graph)


@rule("ext.max_pool", "ext.avg_pool", "ext.slice", "ext.split")
def _as_stock(node: Node) -> Node | None:
    """Wherever stock has an op of the same type."""
    sizes = [*node.inputs[0].shape, *nodes.axes_of(node.type)]
    if not (known(*sizes) and all(sizes)):
        return None
    new = {"ext.slice": _slice, "ext.split": _split}.get(node.op, _pool)(node)
    return new if new and nodes.axes_of(new.type) == nodes.axes_of(node.type) else None


def _pool(node: Node) -> Node | None:
    (data,), found, kind = node.inputs, dict(node.attributes), node.op[4:7]
    window = found.pop("window")
    rank, layout = window.rank, window.layout_for(data.rank)
    if found.pop("divisor", 0) or data.rank < rank + 2:
        return None
    if window.output_size == (1, 1) and HAS_RELAY:
        return stock(f"nn.global_{kind}_pool2d", data, layout=layout)
    axes = list(window.axes(data.shape).values())
    if window.output_size:
        sizes = [axis.outputs for axis in axes]
        return stock(f"nn.adaptive_{kind}_pool{rank}d", data, output_size=sizes, layout=layout)
    slides = [axis for axis in axes if isinstance(axis, Slide)]
    return stock(
        f"nn.{kind}_pool{rank}d",
        data,
        pool_size=window.kernel,
        strides=[each.stride for each in slides],
        dilation=[each.dilation for each in slides],
        padding=[each.before for each in slides] + [each.after for each in slides],
        layout=layout,
        ceil_mode=window.ceil_mode,
        **found,
    )


def _slice(node: Node) -> Node:
    (data,), runs = node.inputs, runs_of(node)
    stops = [run.start + run.step * run.count for run in runs]
    ends = [stop if stop >= 0 else -size - 1 for stop, size in zip(stops, data.shape, strict=True)]
    starts, steps = [run.start for run in runs], [run.step for run in runs]
    return stock(
        "strided_slice", data, axes=range(data.rank), begin=starts, end=ends, strides=steps
    )


def _split(node: Node) -> Node:
    axis, parts = node.attributes["axis"], as_list(node.type)
    cuts = [sum(part.shape[axis] for part in parts[:count]) for count in range(1, len(parts))]
    return stock("split", node.inputs[0], indices_or_sections=cuts or 1, axis=axis)
