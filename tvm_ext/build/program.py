"""What both kinds of host program are made of: calls of kernels, and weights."""

from dataclasses import dataclass, field
from typing import Any

from relay_ops.attributes import to_strings
from relay_ops.graph.nodes import Node
from relay_ops.lowering.functions import Function
from relay_ops.lowering.fusion import Group
from relay_ops.op import registered_ops

from ..serving.manifest import KernelInfo, Product
from .kernels import Kernel, Kernels, is_built_in


@dataclass
class Program:
    """Gathers what a host program needs of its library."""

    kernels: Kernels
    #: Whether the weights lie in the library's file, to be mapped. Otherwise TVM stores them.
    links_weights: bool
    #: Each constant, and the number by which the host asks for it.
    weights: dict[Node, int] = field(default_factory=dict)
    #: What a profile says about each kernel.
    infos: dict[str, KernelInfo] = field(default_factory=dict)
    #: Whether all kernels so far are built in; see `Manifest.any_alignment`.
    takes_any_alignment: bool = True

    def call(self, group: Group) -> tuple[Kernel, Function]:
        """The kernel of `group`, for its next call in running order."""
        kernel, function = self.kernels.of(group)
        self.takes_any_alignment &= all(map(is_built_in, group.nodes))
        info = KernelInfo([node.op for node in group.nodes], [], _product(group))
        info.note = "; ".join(node.note for node in group.nodes if node.note)
        layers = dict.fromkeys(name for node in group.nodes for name in node.layers)
        self.infos.setdefault(kernel.symbol, info).layers.append(list(layers))
        return kernel, function


def _product(group: Group) -> Any:
    anchor = group.anchor
    op = registered_ops().get(anchor.op) if anchor else None
    if not (anchor and op and "flops" in op.hooks) or anchor.symbols:
        return None
    arguments = list(map(group.inputs.index, anchor.inputs))
    return Product(op.name, to_strings(op, anchor.attributes), arguments)
