"""Converters of RNN, GRU and LSTM."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node

from ... import tensors
from ...recipes import recurrent
from ...tensors import shape
from ..converters import OnnxNode, microsoft, standard
from .activations import FUNCTIONS
from .quantization import dynamic_product

_SHARED = """activation_alpha activation_beta activations clip direction hidden_size layout
output_sequence"""


def _functions(node: OnnxNode, directions: int) -> list[recurrent.Function]:
    """Each activation takes the next alpha and beta, if it has a use for them."""
    usual = recurrent.ACTIVATIONS[node.op_type]
    names = node.attributes.get("activations") or usual * directions
    if len(names) < len(usual) * directions:
        raise ValueError(f"it needs {len(usual) * directions} activations, not {len(names)}")
    values = {key: list(node.attributes.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    table = {name.lower(): each for name, each in FUNCTIONS.items()}
    found: list[recurrent.Function] = []
    for name in names:
        if name.lower() not in table:
            raise ValueError(f"the activation {name!r} is not supported")
        function, keys = table[name.lower()]
        given = {key: values[key].pop(0) for key in keys.split() if values.get(key)}
        found.append(functools.partial(function, **given))
    return found


def _expect_shapes(node: OnnxNode, inputs: Sequence[Any], directions: int) -> None:
    x, recurrence = inputs[0], inputs[2]
    if (
        tensors.rank(x) != 3
        or tensors.rank(recurrence) != 3
        or not tensors.static(*shape(recurrence))
    ):
        raise ValueError("X and a static R must have rank 3")
    hidden = node.attributes.get("hidden_size", shape(recurrence)[2])
    width, state = recurrent.GATES[node.op_type] * hidden, [shape(x)[1], hidden]
    wanted = {
        "W": [width, shape(x)[2]],
        "R": [width, hidden],
        "B": [2 * width],
        "sequence_lens": None,
    }
    wanted |= {"initial_h": state, "initial_c": state, "P": [3 * hidden]}
    for each, (name, extents) in zip(inputs[1:], wanted.items(), strict=True):
        if each is not None and extents:
            tensors.expect_equal(
                f"the shape of {name} and the one it needs,", shape(each), [directions, *extents]
            )


@microsoft("DynamicQuantizeLSTM", f"{_SHARED} input_forget", inputs=12)
def _quantized_lstm(node: OnnxNode) -> list[Node]:
    """Its weights are bytes, transposed. The last four inputs are their scales and zero points."""
    x, *weights = node.inputs[:3]
    inputs = [x, *(tensors.transpose(each, [0, 2, 1]) for each in weights), *node.inputs[3:]]
    return _layer(dataclasses.replace(node, op_type="LSTM", inputs=inputs))


def _products(node: OnnxNode, direction: int) -> list[recurrent.Function]:
    def times(*given: Node) -> recurrent.Function:
        weight, scale, zero = (stock.take(each, stock.const(direction), 0) for each in given)
        return lambda x: dynamic_product(x, stock.transpose(weight), scale, zero)

    return [times(node.inputs[1 + at], *node.inputs[8 + 2 * at :][:2]) for at in (0, 1)]


@standard("RNN", _SHARED)
@standard("GRU", f"{_SHARED} linear_before_reset")
@standard("LSTM", f"{_SHARED} input_forget")
def _layer(node: OnnxNode) -> list[Node]:
    direction = node.choice("direction", ("forward", "reverse", "bidirectional"))
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    batch_first, get = node.choice("layout", (0, 1)), node.attributes.get
    inputs: list[Any] = [
        None if (each := node.input(at)) is None else tensors.widened(each) for at in range(8)
    ]
    for at in (at for at in (0, 5, 6) if inputs[at] is not None):
        inputs[at] = tensors.move_axis(inputs[at], batch_first, 0)
    _expect_shapes(node, inputs, len(backwards))
    x, lengths, hidden = inputs[0], inputs[4], shape(inputs[2])[2]
    functions, each_has = _functions(node, len(backwards)), len(recurrent.ACTIVATIONS[node.op_type])
    zeros = tensors.broadcast_to(tensors.scalar(0, x), [shape(x)[1], hidden])
    results = []
    for at, backward in enumerate(backwards):
        own: Iterator[Any] = (
            None if inputs[index] is None else stock.take(inputs[index], stock.const(at), 0)
            for index in (1, 2, 3, 5, 6, 7)
        )
        weight, recurrence, bias, state, memory, peepholes = own
        cell = recurrent.Cell(
            node.op_type,
            weight,
            recurrence,
            functions[at * each_has :],
            None if bias is None else list(relay_ops.split(bias, 2)),
            None if peepholes is None else list(relay_ops.split(peepholes, 3)),
            get("clip"),
            bool(get("linear_before_reset")),
            bool(get("input_forget")),
            _products(node, at) if node.input(8) is not None else (),
        )
        states = [zeros if each is None else each for each in (state, memory)]
        outputs, last = recurrent.run(
            cell, x, states[: 1 + (node.op_type == "LSTM")], lengths, backward
        )
        results.append([outputs, *last])
    directions, *lasts = zip(*results, strict=True)
    sequence = tensors.stack(directions, 1)
    joined = [tensors.move_axis(sequence, 2, 0) if batch_first else sequence]
    joined += [tensors.stack(each, batch_first) for each in lasts]
    return [tensors.cast(each, node.type().dtype) for each in joined]
