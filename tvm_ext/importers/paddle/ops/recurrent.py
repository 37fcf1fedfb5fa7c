"""The op of Paddle's LSTM, GRU and SimpleRNN."""

from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from relay_ops.nested import rows_of

from ... import tensors
from ...recipes import activations, indexing, recurrent
from ...tensors import shape
from ..converters import PaddleOp, converter

#: Each mode's kind of cell, its activations, and where Paddle has each of that kind's gates.
_MODES = {
    "LSTM": ("LSTM", (stock.sigmoid, stock.tanh, stock.tanh), (0, 3, 1, 2)),
    "GRU": ("GRU", (stock.sigmoid, stock.tanh), (1, 0, 2)),
    "RNN_TANH": ("RNN", (stock.tanh,), (0,)),
    "RNN_RELU": ("RNN", (activations.relu,), (0,)),
}


@converter("rnn", outputs=["Out", "State"], lod_from=None)
def _rnn(node: PaddleOp) -> list[Node]:
    """Time comes first. The list has two matrices for each direction of each layer, then biases."""
    x, hidden = node.floats("Input"), node.attribute("hidden_size", int)
    kind, functions, order = _MODES[node.choice("mode", list(_MODES))]
    directions = 1 + node.attribute("is_bidirec", False)
    count = node.attribute("num_layers", 1) * directions
    weights, states = (list(map(rows_of, node.values(slot))) for slot in ("WeightList", "PreState"))
    lengths = node.tensor("SequenceLength") if node.has("SequenceLength") else None
    if (tensors.rank(x), len(weights), len(states)) != (3, 4 * count, 1 + (kind == "LSTM")):
        raise ValueError(f"its inputs do not fit {count} cells of {kind}")
    tensors.expect_same_dtype(x, *weights, *states)
    for each in states:
        tensors.expect_equal("the shapes of states", shape(each), [count, shape(x)[1], hidden])

    def reordered(at: int, *tail: int) -> Node:
        wanted = [len(order) * hidden, *tail]
        tensors.expect_equal(f"the shapes of weight {at},", shape(weights[at]), wanted)
        rows = [gate * hidden + row for gate in order for row in range(hidden)]
        return indexing.take(weights[at], stock.const(rows), 0)

    lasts = []
    for first in range(0, count, directions):
        outputs = []
        for at in range(first, first + directions):
            matrices = reordered(2 * at, shape(x)[2]), reordered(2 * at + 1, hidden)
            biases = [reordered(2 * (count + at) + which) for which in (0, 1)]
            cell = recurrent.Cell(kind, *matrices, functions, biases, resets_product=True)
            initial = [stock.take(each, stock.const(at), 0) for each in states]
            output, last = recurrent.run(cell, x, initial, lengths, backward=at > first)
            outputs.append(output)
            lasts.append(last)
        x = tensors.concatenate(outputs, 2)
    return [x, *(tensors.stack(each, 0) for each in zip(*lasts, strict=True))]
