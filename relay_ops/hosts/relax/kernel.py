"""One use of an op in Relax, with the elementwise ops after it, as one finished PrimFunc."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import relax, s_tir, te

from topi_ext import compat, methods
from topi_ext.builder.lowering import is_single_pass, lower
from topi_ext.compat import Buffer, PrimFunc, Stmt, Target, Tensor, tir
from topi_ext.scalar import Int, dims, fold

from ... import kernel
from ...attributes import from_strings, to_strings
from ...host import Expr
from ...op import Op, registered_ops
from . import blocks
from .symbols import Symbols
from .types import fields_of, has_shape

#: Marks a function that `Legalize` may lower again: it holds the op's name and attributes.
USE = "tvm_ext.use"
#: For profiles: the same record, and the methods that the function's schedule chose.
DESCRIPTION = "tvm_ext.description"
#: Keeps Relax's pipeline off a function: dlight schedules any that does not say it has been, and
#: FuseOps merges neighbours into any whose pattern is not 8, `kOpaque`.
FINISHED = {"op_pattern": 8, "tirx.is_scheduled": True}


@dataclass(frozen=True)
class Use:
    """A call of an op on Relax tensors whose extents all have names."""

    op: Op
    inputs: Sequence[Expr]
    attributes: Mapping[str, Any]
    #: The Relax type of the result.
    type: Any
    #: Integers that must be computed before the kernel, because computing them checks its inputs.
    after: Sequence[Expr] = ()

    @classmethod
    def recorded(cls, mod: tvm.IRModule, call: Expr) -> "Use | None":
        """The use in a call that `relay_ops` has emitted."""
        found = blocks.called(mod, call)
        if found is None or USE not in found[0].attrs:
            return None
        name, pairs, *counted = json.loads(str(found[0].attrs[USE]))
        op = registered_ops()[name]
        count, attributes = counted[0] if counted else len(op.inputs), from_strings(op, pairs)
        return cls(op, found[1][:count], attributes, call.ty, found[1][count:])

    def record(self) -> str:
        """What `recorded` reads."""
        return json.dumps([self.op.name, to_strings(self.op, self.attributes), len(self.inputs)])


class Kernel:
    """The TE graph of a `Use`. If the variable of its `result` is given, `absorb` extends it."""

    def __init__(self, use: Use, result: Expr | None = None) -> None:
        self.use, self.type = use, use.type
        self._symbols = symbols = Symbols()
        self._arguments: list[tuple[Expr, Tensor]] = []
        inputs = [self._argument(each) for each in use.inputs]
        attributes = {name: symbols.inside(value) for name, value in use.attributes.items()}
        symbols.inside(tuple(use.after))
        shapes = [tuple(map(fold, field.shape.values)) for field in fields_of(use.type)]
        allocated = symbols.inside(tuple(shapes)) if any(use.op.reads_values) else ()
        self._anchor = kernel.apply(use.op, inputs, attributes, allocated)
        for shape, tensor in zip(shapes, self._anchor.results, strict=True):
            for outer, inner in zip(shape, dims(tensor), strict=True):
                symbols.equate(outer, inner)
        self._outputs = list(self._anchor.results)
        self._computed = {} if result is None else {result: self._outputs[0]}

    def absorb(self, mod: tvm.IRModule, binding: Any, use: Use | None = None) -> bool:
        """End in `binding` instead, which may stand for a `use` of an op of the plugin.

        False, and spoilt, if that takes a second pass over memory.
        """
        result = binding.var.ty
        if not (isinstance(binding, relax.VarBinding) and has_shape(result)):
            return False
        if result.ndim != self.type.ndim:
            return False
        output = self._ours(use) if use else self._stock(mod, binding.value)
        arguments = [tensor for _, tensor in self._arguments]
        if output is None or not is_single_pass(arguments, [output], self._anchor):
            return False
        self._computed[binding.var] = output
        self._outputs, self.type = [output], result
        return True

    def finish(self, target: Target) -> tuple[PrimFunc, list[Expr]]:
        """The function for `target`, and its arguments."""
        op, anchor, outputs = self.use.op, self._anchor, self._outputs
        arguments, tensors = zip(*self._arguments, strict=True)
        schedule, machine = kernel.schedule_of(op, target), kernel.machine_of(target)
        with methods() as chosen:
            function = lower(tensors, outputs, anchor, schedule, machine, {})
        described = json.dumps([self.use.record(), list(dict.fromkeys(chosen))])
        function = function.with_attr(DESCRIPTION, described)
        buffers, body = _with_plain_extents(op, function, len(tensors))
        scalars, parameters = self._symbols.scalars(buffers[: len(tensors)])
        buffers[len(tensors) : len(tensors)] = parameters
        # Relax's analyses insist on a root block.
        root = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", body))
        function = tir.PrimFunc(buffers, root, attrs=function.attrs)
        return function.with_attr(FINISHED).without_attr("global_symbol"), [*arguments, *scalars]

    def _ours(self, use: Use) -> Tensor | None:
        if use.op.fusion != "elementwise" or use.after:
            return None
        attributes = {name: self._symbols.inside(x) for name, x in use.attributes.items()}
        anchor = kernel.apply(use.op, list(map(self._operand, use.inputs)), attributes)
        assertions = [*self._anchor.assertions, *anchor.assertions]
        self._anchor = dataclasses.replace(self._anchor, assertions=assertions)
        return None if anchor.checks else anchor.results[0]

    def _stock(self, mod: tvm.IRModule, call: Expr) -> Tensor | None:
        found = blocks.legalized(mod, call)
        if found is None or not all(has_shape(e.ty) or tvm.ir.is_prim_expr(e) for e in found[1]):
            return None
        return blocks.as_compute(found[0], list(map(self._operand, found[1])))

    def _operand(self, expr: Expr) -> Tensor | Int:
        if tvm.ir.is_prim_expr(expr):
            return self._symbols.inside(expr)
        return self._computed[expr] if expr in self._computed else self._argument(expr)

    def _argument(self, expr: Expr) -> Tensor:
        shape = self._symbols.inside(tuple(expr.ty.shape.values))
        shape = [tir.const(size, "int64") if isinstance(size, int) else size for size in shape]
        self._arguments.append((expr, te.placeholder(shape, str(expr.ty.dtype), "input")))
        return self._arguments[-1][1]


def _with_plain_extents(op: Op, function: PrimFunc, inputs: int) -> tuple[list[Buffer], Stmt]:
    """The parameters and body of `function`, with its results' extents checked at run time instead.

    Relax wants to prove such extents equal to its own, and cannot where the two round differently.
    """
    renamed, checks = {}, []
    for buffer in function.params[inputs:]:
        shape = list(buffer.shape)
        for axis, extent in enumerate(buffer.shape):
            if not isinstance(extent, tir.IntImm):
                shape[axis] = tir.Var("extent", "int64")
                message = f"{op.label}: axis {axis} of its result is not as long as Relax inferred"
                checks.append(compat.assertion(tir.EQ(shape[axis], extent), message))
                renamed[buffer] = compat.declare(shape, str(buffer.dtype), buffer.name)
    body = compat.sequence([*checks, compat.substitute(function.body, renamed)])
    return [renamed.get(each, each) for each in function.params], body


def call(
    builder: relax.BlockBuilder, name: str, function: PrimFunc, arguments: Sequence[Expr], type: Any
) -> Expr:
    """Add `function` to the module, and call it for a result of `type`."""
    symbol = builder.add_func(function, name.replace(".", "_"))
    return relax.Call(
        tvm.ir.Op.get("relax.call_tir"), [symbol, relax.Tuple(list(arguments))], ty_args=[type]
    )


def current_target() -> Target:
    """The target of the enclosing ``with`` block, or else what ``tvm.compile`` assumes."""
    return tvm.target.Target.current(allow_none=True) or tvm.target.Target("llvm")
