"""The host program of a static model on TVM 0.19: the JSON that its graph executor reads."""

import json
from typing import Any

import tvm

from relay_ops.graph import nodes
from relay_ops.graph.nodes import Node
from relay_ops.graph.rewriting import Graph
from relay_ops.lowering.fusion import Group, steps_of
from relay_ops.op import as_list, registered_ops
from topi_ext import compat
from topi_ext.scalar import known

from . import storage
from .program import Program


def is_static(graph: Graph) -> bool:
    """Whether the graph executor can run `graph`: all shapes are known, and no op reads any."""

    def is_fixed(node: Node) -> bool:
        op = registered_ops().get(node.op)
        if node.op in ("if", "loop") or node.symbols or (op and any(op.reads_values)):
            return False
        return known(*nodes.axes_of(node.type))

    return all(map(is_fixed, [*graph.inputs, *graph.nodes()]))


class GraphJson:
    """The executor's nodes. It asks the library for a weight by the number of its storage."""

    def __init__(self, graph: Graph, program: Program) -> None:
        self._program = program
        self._nodes: list[dict[str, Any]] = []
        self._columns: dict[str, list[Any]] = {"shape": [], "dltype": [], "storage_id": []}
        self._rows, self._storages = [0], dict[Any, int]()
        #: For each value: its node's number, which of that node's results it is, and a version.
        self._entries: dict[Node, list[int]] = {}
        self._names = {each.attributes["name"] for each in graph.inputs}
        steps = steps_of(graph)
        self._blocks = storage.plan(graph, steps)
        for each in graph.inputs:
            self._add(each, {"op": "null", "name": each.attributes["name"], "inputs": []})
        for step in steps:
            self._step(step)
        self._heads = [self._entries[each] for each in graph.results]

    def _step(self, step: Group | Node) -> None:
        if isinstance(step, Group):
            kernel, function = self._program.call(step)
            self._call(step.result, kernel.symbol, function.inputs)
        elif step.op == "item":
            self._entries[step] = [self._entries[step.inputs[0]][0], step.attributes["index"], 0]
        elif step.op not in ("input", "constant", "tuple"):
            self._call(step, "__nop", step.inputs[:1])

    def _call(self, node: Node, symbol: str, inputs: list[Node]) -> None:
        for weight in (x for x in inputs if x.op == "constant" and x not in self._entries):
            self._program.weights[weight] = self._storage((weight, 0))
            self._add(weight, {"op": "null", "name": self._name(weight), "inputs": []})
        counts = {"num_inputs": str(len(inputs)), "num_outputs": str(len(as_list(node.type)))}
        attributes = {"func_name": symbol, "hash": symbol, "flatten_data": "0", **counts}
        entries = [self._entries[each] for each in inputs]
        self._add(node, {"op": "tvm_op", "name": symbol, "attrs": attributes, "inputs": entries})

    def _name(self, weight: Node) -> str:
        name = f"weight{self._program.weights[weight]}"
        while name in self._names:
            name += "_"
        return name

    def _storage(self, place: storage.Place) -> int:
        return self._storages.setdefault(self._blocks.get(place, place), len(self._storages))

    def _add(self, node: Node, record: dict[str, Any]) -> None:
        self._entries[node] = [len(self._nodes), 0, 0]
        self._nodes.append(record)
        source, first = storage.place_of(node)
        for field, found in enumerate(as_list(node.type), first):
            self._columns["shape"].append(list(found.shape))
            self._columns["dltype"].append(found.dtype)
            self._columns["storage_id"].append(self._storage((source, field)))
        self._rows.append(len(self._columns["shape"]))

    def module(self, *libraries: Any) -> Any:
        """The runtime module that makes executors, on the module that holds the kernels."""
        kinds = {"shape": "list_shape", "dltype": "list_str", "storage_id": "list_int"}
        graph = {
            "nodes": self._nodes,
            "arg_nodes": [at for at, each in enumerate(self._nodes) if each["op"] == "null"],
            "heads": self._heads,
            "attrs": {key: [kinds[key], column] for key, column in self._columns.items()},
            "node_row_ptr": self._rows,
        }
        stored = [] if self._program.links_weights else self._program.weights
        weights = [x for each in stored for x in (self._name(each), compat.to_tensor(each.read()))]
        create = tvm.get_global_func("tvm.graph_executor_factory.create")
        return create(json.dumps(graph, ensure_ascii=False), *libraries, "default", *weights)
