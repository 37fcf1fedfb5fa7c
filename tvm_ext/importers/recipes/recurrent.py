"""Recurrent layers, with ONNX's order of gates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node

from .. import tensors
from ..tensors import scalar, shape, tensor_of
from . import activations, control, indexing

Function = Callable[[Node], Node]

#: How many gates each kind of cell has, and its usual activations.
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}


@dataclass(frozen=True)
class Cell:
    """One direction of a layer. A GRU's gates are z, r, h, and an LSTM's i, o, f, c.

    Attributes
    ----------
    weight, recurrence : Shapes [gates * hidden, inputs] and [gates * hidden, hidden].
    biases : None, or one for each of those two.
    peepholes : None, or an LSTM's for i, o and f.
    clip : A bound on what goes into the activations of the gates.
    resets_product : Whether a GRU resets the product of the state, not the state.
    couples_gates : Whether an LSTM forgets as much as it takes in.
    products : If an LSTM's weights are quantized, what multiplies its input, and its state.
    """

    kind: str
    weight: Node
    recurrence: Node
    functions: Sequence[Function]
    biases: Sequence[Node] | None = None
    peepholes: Sequence[Node] | None = None
    clip: float | None = None
    resets_product: bool = False
    couples_gates: bool = False
    products: Sequence[Function] = ()

    def step(self, fed: Node, states: control.Nodes) -> list[Node]:
        """The next states, from the product of the input."""
        if self.kind == "GRU":
            return self._gru(fed, states[0])
        sums = fed + self._recurred(states[0], 0, GATES[self.kind])
        return [self._activated(0, sums)] if self.kind == "RNN" else self._lstm(sums, states[1])

    def _gates(self, x: Node, first: int, stop: int, axis: int) -> Node:
        hidden = shape(self.recurrence)[1]
        return relay_ops.slice(x, first * hidden, stop * hidden, None, axis)

    def _recurred(self, state: Node, first: int, stop: int) -> Node:
        if self.products:
            product = self.products[1](state)
        else:
            weight = self._gates(self.recurrence, first, stop, 0)
            product = relay_ops.matmul(state, weight, transpose_b=True)
        return product + self._gates(self.biases[1], first, stop, 0) if self.biases else product

    def _activated(self, which: int, x: Node) -> Node:
        bounded = x if self.clip is None else activations.clip(x, -self.clip, self.clip)
        return self.functions[which](bounded)

    def _gru(self, fed: Node, state: Node) -> list[Node]:
        gates = self._activated(0, self._gates(fed, 0, 2, 1) + self._recurred(state, 0, 2))
        update, reset = (self._gates(gates, at, at + 1, 1) for at in (0, 1))
        if self.resets_product:
            recalled = reset * self._recurred(state, 2, 3)
        else:
            recalled = self._recurred(reset * state, 2, 3)
        candidate = self._activated(1, self._gates(fed, 2, 3, 1) + recalled)
        return [(scalar(1, state) - update) * candidate + update * state]

    def _lstm(self, sums: Node, cell: Node) -> list[Node]:
        def gate(at: int, seen: Node) -> Node:
            part = self._gates(sums, at, at + 1, 1)
            return self._activated(0, part + self.peepholes[at] * seen if self.peepholes else part)

        taken = gate(0, cell)
        kept = scalar(1, cell) - taken if self.couples_gates else gate(2, cell)
        cell = kept * cell + taken * self._activated(1, self._gates(sums, 3, 4, 1))
        return [gate(1, cell) * self.functions[2](cell), cell]


def run(
    cell: Cell,
    x: Node,
    states: control.Nodes,
    lengths: Node | None = None,
    backward: bool = False,
) -> tuple[Node, control.Nodes]:
    """The outputs for `x` of [time, batch, inputs], and the last states.

    Past its length, a sequence keeps its states and gives zeros.
    """
    fed = (
        cell.products[0](x) if cell.products else relay_ops.matmul(x, cell.weight, transpose_b=True)
    )
    sequences = [fed + cell.biases[0] if cell.biases else fed]
    if lengths is not None:
        times = tensors.along(tensors.count_to(shape(x)[0]), 0, 3)
        sequences.append(times < tensors.along(_checked(lengths, x), 1, 3))

    def step(rows: control.Nodes, old: control.Nodes) -> tuple[control.Nodes, control.Nodes]:
        new = cell.step(rows[0], old)
        output = new[0]
        if rows[1:]:
            output = stock.where(rows[1], output, scalar(0, output))
            new = [stock.where(rows[1], *pair) for pair in zip(new, old, strict=True)]
        return new, [output]

    if backward:
        sequences = [control.reversed_along(each, 0) for each in sequences]
    last, (outputs,) = control.scan(step, states, sequences, unroll=math.inf)
    return control.reversed_along(outputs, 0) if backward else outputs, last


def _checked(lengths: Node, x: Node) -> Node:
    """One length for each sequence of `x`, whose first two axes are time and batch."""
    (time, batch, *_), lengths = shape(x), tensors.cast(lengths, "int64")
    tensors.expect_equal("the shape of the lengths and the batch,", shape(lengths), [batch])
    fits = stock.logical_and(lengths >= tensor_of([0]), lengths <= tensor_of([time]))
    return tensors.guarded(lengths, fits, "a sequence's length is negative or past its axis")


def reverse_sequences(x: Node, lengths: Node) -> Node:
    """`x` of [time, batch, ...], with each sequence reversed up to its length."""
    times, ends = tensors.along(tensors.count_to(shape(x)[0]), 0, 2), _checked(lengths, x)
    sources = stock.where(times < ends, ends - tensor_of([1]) - times, times)
    rows = stock.expand_dims(stock.transpose(sources), 2)
    return tensors.move_axis(indexing.gather(tensors.move_axis(x, 1, 0), rows, "tuples", 1), 0, 1)
