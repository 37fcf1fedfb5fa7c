"""What of a captured graph is compiled. Views at its end stay with PyTorch, and so stay views."""

from typing import Any

import torch
from torch.fx.passes.split_module import split_module
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

#: The name of the part that is compiled, within what `split` gives.
HEAD = "submod_0"


def example_of(node: Any) -> Any:
    """The fake tensor or symbolic number that Dynamo found for a node."""
    return node.meta.get("example_value")


def _memory_of(value: Any) -> set[Any]:
    tensors = (each for each in tree_leaves(value) if isinstance(each, torch.Tensor))
    return {StorageWeakRef(each.untyped_storage()) for each in tensors}


def _is_view(node: Any) -> bool:
    """An op in place gives back its very input."""
    value, given = example_of(node), list(map(example_of, node.all_input_nodes))
    own = _memory_of(value)
    return bool(own) and own <= _memory_of(given) and not any(value is each for each in given)


def split(captured: Any) -> Any:
    """`captured`, as a module that calls `HEAD`, if it computes anything, and then takes views."""
    tail: set[Any] = set()
    for node in reversed(captured.graph.nodes):
        is_last = node.users and tail.issuperset(node.users) and _is_view(node)
        if node.op == "output" or node.target is torch._C._set_grad_enabled or is_last:
            tail.add(node)
    return split_module(captured, None, lambda node: int(node in tail), keep_original_order=True)


def results_of(module: Any) -> list[Any]:
    """The nodes that a graph gives."""
    return tree_leaves(module.graph.output_node().args)


def obstacle(head: Any) -> str | None:
    """Why a compiled `head` would not do what PyTorch does."""
    inputs = list(map(example_of, head.graph.find_nodes(op="placeholder")))
    outputs = list(map(example_of, results_of(head)))
    tensors = [each for each in inputs + outputs if isinstance(each, torch.Tensor)]
    if any(each.device.type != "cpu" or each.layout != torch.strided for each in tensors):
        return "it has tensors that are not dense, or not on the CPU"
    if any(isinstance(each, torch.Tensor) and each.requires_grad for each in outputs):
        return "it needs gradients; call it under torch.no_grad()"
    if torch.is_autocast_enabled("cpu") or any("autocast" in x.name for x in head.graph.nodes):
        return "it runs under autocast"
    if not outputs or not all(isinstance(x, torch.Tensor | torch.SymInt) for x in outputs):
        return "it gives something other than tensors"
    for at, each in enumerate(outputs):
        if _memory_of(each) & _memory_of([inputs, outputs[:at]]):
            return "an output shares its memory with an input or another output"
    return None
