"""Converters of If, Loop and Scan."""

from typing import Any

from relay_ops.graph import nodes, stock
from relay_ops.graph.control import branch
from relay_ops.graph.nodes import Node

from ... import tensors
from ...recipes import control, lists
from ...recipes.control import Nodes
from ..converters import OnnxNode, converter, standard

#: A Scan of up to this many static turns is spelled out.
_MOST_UNROLLED = 16


@standard("If", "then_branch else_branch")
def _if(node: OnnxNode) -> Nodes:
    def built(name: str) -> Nodes:
        return node.enter(node.required(f"{name}_branch"), [])

    if (flag := _one(node.known(0))).value is not None:
        return built("then" if flag.value else "else")
    carrier = lists.Carrier()
    bodies = (lambda name=name: carrier.apart(built(name)) for name in ("then", "else"))
    return carrier.together(branch(flag, *bodies))


@standard("Loop", "body")
def _loop(node: OnnxNode) -> Nodes:
    """Without a first condition, those of the body do not count."""
    body, count, first = node.required("body"), node.input(0), node.input(1)
    carrier, kept = lists.Carrier(), len(node.inputs) - 2
    flag = stock.const(True) if first is None else first

    def goes_on(index: Node, states: Nodes) -> Node:
        return states[0] if count is None else stock.logical_and(states[0], index < _one(count))

    def step(index: Node, states: Nodes) -> tuple[Nodes, Nodes]:
        given = [tensors.reshape(states[0], tensors.shape(flag)), *carrier.together(states[1:])]
        again, *results = node.enter(body, [index, *given])
        again = states[0] if first is None else _one(again)
        return [again, *carrier.apart(results[:kept])], results[kept:]

    states, stacks = control.repeat(goes_on, step, [_one(flag), *carrier.apart(node.inputs[2:])])
    return [*carrier.together(states[1:]), *stacks]


def _one(x: Node) -> Node:
    return tensors.reshape(x, [])


def _scan(node: OnnxNode, inputs: Nodes, directions: str) -> Nodes:
    body, kept = node.required("body"), len(inputs) - node.required("num_scan_inputs")
    if not 0 <= kept < len(inputs):
        raise ValueError(f"num_scan_inputs does not fit its {len(inputs)} inputs")

    def listed(values: Nodes, *names: str) -> Any:
        settings = (node.attributes.get(name) or [0] * len(values) for name in names)
        return zip(values, *settings, strict=True)

    def turned(x: Node, backward: int) -> Node:
        return control.reversed_along(x, 0) if backward else x

    def step(rows: Nodes, states: Nodes) -> tuple[Nodes, Nodes]:
        results = node.enter(body, [*states, *rows])
        # Relay would fuse the turns into one expression, whose size is exponential in theirs.
        apart = [nodes.stock("annotation.stop_fusion", each) for each in results]
        return apart[:kept], apart[kept:]

    scanned = listed(inputs[kept:], "scan_input_axes", directions)
    sequences = [turned(tensors.move_axis(x, axis, 0), backward) for x, axis, backward in scanned]
    states, stacks = control.scan(step, inputs[:kept], sequences, _MOST_UNROLLED)
    results = listed(stacks, "scan_output_axes", "scan_output_directions")
    return [*states, *(tensors.move_axis(turned(x, back), 0, axis) for x, axis, back in results)]


_SETTINGS = "scan_input_axes scan_input_directions scan_output_axes scan_output_directions"


@standard("Scan", f"body num_scan_inputs {_SETTINGS}", since=9)
def _plain_scan(node: OnnxNode) -> Nodes:
    return _scan(node, node.inputs, "scan_input_directions")


@converter("Scan", opsets=range(8, 9), attributes=["body", "directions", "num_scan_inputs"])
def _batched_scan(node: OnnxNode) -> Nodes:
    if node.input(0) is not None:
        raise ValueError("the input sequence_lens is not supported")

    def item(rows: Nodes, _: Nodes) -> tuple[Nodes, Nodes]:
        return [], _scan(node, rows, "directions")

    return control.scan(item, [], node.inputs[1:], _MOST_UNROLLED)[1]
