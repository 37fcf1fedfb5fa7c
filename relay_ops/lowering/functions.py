"""The TIR function of a group, and a text that tells it from that of any other."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from tvm import te

from topi_ext import compat
from topi_ext.activation.cpu import schedule_epilogue
from topi_ext.builder.lowering import Anchor, AnySchedule, LoopNest, is_single_pass, lower
from topi_ext.compat import PrimFunc, Target, Tensor, tir
from topi_ext.scalar import Int, as_expr, known
from topi_ext.targets.cpu import Cpu
from topi_ext.workarounds import comparisons

from .. import kernel
from ..graph import extents, nodes
from ..graph.extents import Extent
from ..graph.nodes import Node
from ..infer_shape import TOO_LARGE, Type
from ..op import as_list, registered_ops
from . import computes
from .fusion import Group, is_number


class Function:
    """A kernel. It takes the group's `inputs`, then its results, and then the extents `scalars`.

    Each dynamic extent is a plain variable in it, so equal layers are equal functions.
    """

    def __init__(self, group: Group, target: Target, knobs: Mapping[str, Any]) -> None:
        self.group, self.target, self.knobs, self.inputs = group, target, knobs, group.inputs
        #: The inputs of each node as they are now; the graph may change before this is emitted.
        self.operands = {node: list(node.inputs) for node in group.nodes}
        given = _distinct([nodes.axes_of(each.type) for each in self.inputs])
        shapes = _distinct([*given, *(nodes.axes_of(each.type) for each in group.nodes)])
        self._extents = _distinct([*shapes, *(list(x.attributes.values()) for x in group.nodes)])
        self._axes, self.scalars = len(shapes), self._extents[len(given) :]

    def _number(self, extent: Extent) -> int:
        return next(at for at, each in enumerate(self._extents) if each is extent)

    @functools.cached_property
    def text(self) -> str:
        """All that the function depends on, but for the target and the code of its ops."""

        def shown(value: Any) -> str:
            return repr(extents.mapped(value, lambda extent: f"n{self._number(extent)}"))

        def typed(node: Node) -> str:
            return " ".join(f"{x.dtype}{shown(tuple(x.shape))}" for x in as_list(node.type))

        names = {node: f"%{at}" for at, node in enumerate([*self.inputs, *self.group.nodes])}
        lines = [f"{names[each]}: {typed(each)}" for each in self.inputs]
        for node in self.group.nodes:
            arguments = [
                f"{typed(x)} {x.number!r}" if is_number(node, at) else names[x]
                for at, x in enumerate(node.inputs)
            ]
            arguments += [f"{key}={shown(x)}" for key, x in sorted(node.attributes.items())]
            role = " anchor" if node is self.group.anchor else ""
            lines.append(f"{names[node]}: {typed(node)} = {node.op}({', '.join(arguments)}){role}")
        return "\n".join([*lines, f"knobs {sorted(self.knobs.items())}"])

    def emit(self) -> PrimFunc:
        """The function."""
        with self.target:
            return _Emitter(self).function()


def _distinct(values: Any) -> list[Extent]:
    return list({id(each): each for each in extents.within(values)}.values())


class _Emitter:
    """The TE graph of one function."""

    def __init__(self, function: Function) -> None:
        self.of, self.group = function, function.group
        size = getattr(tir, "SizeVar", tir.Var)
        kinds = [size if at < function._axes else tir.Var for at in range(len(function._extents))]
        self.variables = [kind(f"n{at}", "int64") for at, kind in enumerate(kinds)]
        self.tensors = {each: self.placeholder(each.type) for each in function.inputs}
        self.arguments = list(self.tensors.values())
        self.assertions: list[tuple[Any, str]] = []
        self.anchor = Anchor([], {}, [], [])
        self.schedule: AnySchedule | None = None

    def local(self, value: Any) -> Any:
        return extents.mapped(value, lambda extent: self.variables[self.of._number(extent)])

    def shape(self, found: Type) -> list[Int]:
        return list(self.local(tuple(found.shape)))

    def placeholder(self, found: Type) -> Tensor:
        return te.placeholder(list(map(as_expr, self.shape(found))), found.dtype, "tensor")

    def function(self) -> PrimFunc:
        machine = kernel.machine_of(self.of.target)
        outputs = self.outputs()
        if not self.group.anchor and isinstance(machine, Cpu):
            outputs = self.as_epilogue(outputs)
        # The caller has checked the sizes of all tensors.
        assertions = [each for each in self.assertions if TOO_LARGE not in each[1]]
        anchor = dataclasses.replace(self.anchor, assertions=assertions)
        lowered = lower(self.arguments, outputs, anchor, self.schedule, machine, self.of.knobs)
        parameters = [*compat.buffers_of(lowered), *self.local(tuple(self.of.scalars))]
        return tir.PrimFunc(parameters, comparisons.protect(lowered.body), attrs=lowered.attrs)

    def outputs(self) -> list[Tensor]:
        for node in self.group.nodes:
            results = self.compute(node)
            self.tensors[node] = results[0]
        if node is self.group.anchor or node.op not in registered_ops():
            return results
        return [computes.identity(self.shape(node.type), results[0])]

    def compute(self, node: Node) -> list[Tensor]:
        inputs = [
            computes.number(x.number, x.shape, x.dtype) if is_number(node, at) else self.tensors[x]
            for at, x in enumerate(self.of.operands[node])
        ]
        attributes = {key: self.local(each) for key, each in node.attributes.items()}
        shapes = list(map(self.shape, as_list(node.type)))
        if op := registered_ops().get(node.op):
            use = kernel.apply(op, inputs, attributes, shapes)
            self.assertions += use.assertions
        else:
            computed = computes.COMPUTES[node.op](shapes[0], *inputs, **attributes)
            use = Anchor([], {}, computed, [computed])
        if node is self.group.anchor:
            self.schedule = kernel.schedule_of(op, self.of.target) if op else None
            if isinstance(self.schedule, LoopNest | None):
                # The epilogue must see that the results have the extents of its other operands.
                stand_ins = list(map(self.placeholder, as_list(node.type)))
                use = dataclasses.replace(use, results=stand_ins)
            self.anchor = use
        return list(use.results)

    def as_epilogue(self, outputs: list[Tensor]) -> list[Tensor]:
        """Elementwise ops run in vectors, as the epilogue of a copy of their largest input."""
        shape = self.group.result.shape
        whole = [
            x for x in self.of.inputs if extents.same_shape(x.shape, shape) and x.dtype != "bool"
        ]
        if not whole or (known(*shape) and len(set(shape) - {1}) == 0):
            return outputs
        data, copy = self.tensors[whole[0]], self.placeholder(whole[0].type)
        self.tensors[whole[0]] = copy
        kept, self.assertions = self.assertions, []
        fused, anchor = self.outputs(), Anchor([data], {"cheap": self.group.is_cheap}, copy, [copy])
        self.assertions = kept
        if not is_single_pass(self.arguments, fused, anchor):
            return outputs
        self.anchor, self.schedule = anchor, schedule_epilogue
        return fused
