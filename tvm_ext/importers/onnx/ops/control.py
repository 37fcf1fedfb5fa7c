"""Converters of If, Loop and Scan."""

from typing import Any

from tvm import relay

from relay_ops.host import Expr

from ... import tensors
from ...recipes import control
from ...recipes.control import Exprs
from ..converters import OnnxNode, converter, standard

#: A Scan of up to this many static turns is spelled out.
_MOST_UNROLLED = 16


def _expect_tensors(values: Exprs, what: str) -> Exprs:
    if any(isinstance(each, relay.Tuple) for each in values):
        raise ValueError(f"{what} a sequence is not supported")
    return values


@standard("If", "then_branch else_branch")
def _if(node: OnnxNode) -> Exprs:
    graphs, flag = [node.required(f"{each}_branch") for each in ("then", "else")], node.known(0)
    if isinstance(flag, relay.Constant):  # the other branch need not fit the shapes at hand
        return node.enter(graphs[not flag.data.numpy().item()], [])
    yes, no = (_expect_tensors(node.enter(each, []), "a branch that gives") for each in graphs)
    return control.branch(tensors.reshape(flag, []), yes, no)


@standard("Loop", "body")
def _loop(node: OnnxNode) -> Exprs:
    """Without a first condition, those of the body do not count."""
    body, count, first = node.required("body"), node.input(0), node.input(1)
    initial = _expect_tensors(node.inputs[2:], "a loop that carries")
    flag = relay.const(True) if first is None else first

    def goes_on(index: Expr, states: Exprs) -> Expr:
        return states[0] if count is None else relay.logical_and(states[0], index < _one(count))

    def step(index: Expr, states: Exprs) -> tuple[Exprs, Exprs]:
        given = [tensors.reshape(states[0], tensors.shape(flag)), *states[1:]]
        again, *results = node.enter(body, [index, *given])
        again = states[0] if first is None else _one(again)
        return [again, *results[: len(initial)]], results[len(initial) :]

    states, stacks = control.repeat(goes_on, step, [_one(flag), *initial])
    return [*states[1:], *stacks]


def _one(x: Expr) -> Expr:
    return tensors.reshape(x, [])


def _scan(node: OnnxNode, inputs: Exprs, directions: str) -> Exprs:
    body, kept = node.required("body"), len(inputs) - node.required("num_scan_inputs")
    if not 0 <= kept < len(inputs):
        raise ValueError(f"num_scan_inputs does not fit its {len(inputs)} inputs")

    def listed(values: Exprs, *names: str) -> Any:
        settings = (node.attributes.get(name) or [0] * len(values) for name in names)
        return zip(values, *settings, strict=True)

    def turned(x: Expr, backward: int) -> Expr:
        return control.reversed_along(x, 0) if backward else x

    def step(rows: Exprs, states: Exprs) -> tuple[Exprs, Exprs]:
        results = node.enter(body, [*states, *rows])
        # Fused turns would be one expression, whose size is exponential in their number.
        apart = [
            each if isinstance(each, relay.Constant) else relay.annotation.stop_fusion(each)
            for each in results
        ]
        return apart[:kept], apart[kept:]

    scanned = listed(inputs[kept:], "scan_input_axes", directions)
    sequences = [turned(tensors.move_axis(x, axis, 0), backward) for x, axis, backward in scanned]
    states, stacks = control.scan(step, inputs[:kept], sequences, _MOST_UNROLLED)
    results = listed(stacks, "scan_output_axes", "scan_output_directions")
    return [*states, *(tensors.move_axis(turned(x, back), 0, axis) for x, axis, back in results)]


_SETTINGS = "scan_input_axes scan_input_directions scan_output_axes scan_output_directions"


@standard("Scan", f"body num_scan_inputs {_SETTINGS}", since=9)
def _plain_scan(node: OnnxNode) -> Exprs:
    return _scan(node, node.inputs, "scan_input_directions")


@converter("Scan", opsets=range(8, 9), attributes=["body", "directions", "num_scan_inputs"])
def _batched_scan(node: OnnxNode) -> Exprs:
    if node.input(0) is not None:
        raise ValueError("the input sequence_lens is not supported")

    def item(rows: Exprs, _: Exprs) -> tuple[Exprs, Exprs]:
        return [], _scan(node, rows, "directions")

    return control.scan(item, [], node.inputs[1:], _MOST_UNROLLED)[1]
