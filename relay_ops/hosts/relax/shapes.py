"""The result type of an op in Relax, with a host function for each extent that depends on data."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import tvm
from tvm import relax

from topi_ext import compat
from topi_ext.builder.nest import Nest
from topi_ext.compat import Analyzer, tir
from topi_ext.scalar import Int, as_expr, fold, provably_equal

from ... import kernel
from ...host import Expr
from ...infer_shape import Type
from ...op import Op, as_list
from .kernel import FINISHED, Use
from .symbols import Symbols
from .types import fields_of, from_relax, shaped, to_relax

#: Marks a function that runs a shape rule.
EXTENT = "tvm_ext.extent"
_CPU = (1, 0)  # DLPack's device type and number


def typed_use(
    builder: relax.BlockBuilder,
    op: Op,
    operands: Sequence[Expr],
    attributes: Mapping[str, Any],
    like: Type | Sequence[Type] | None = None,
) -> Use:
    """A use of `op`, after emitting whatever its shapes need to know about the data.

    `like` is its type, if Relax has words of its own for that.
    """
    inputs, types = [], []
    for slot, each in zip(op.slots(len(operands), attributes), operands, strict=True):
        each = each if isinstance(each, relax.Var | tvm.ir.GenericConst) else builder.emit(each)
        if (found := shaped(builder, each)) is None:
            raise TypeError(
                f"{op.label}: {slot.name} must be a tensor of known rank and dtype, not {each.ty}"
            )
        inputs.append(found[0])
        types.append(found[1])
    unknowns = kernel.Unknowns()
    result = like or op.infer(unknowns.types(op, types, attributes), attributes)[0]
    rule = _Rule(builder, op, inputs, types, attributes)
    fields = []
    for index, each in enumerate(as_list(result)):
        shape = [
            rule.extent(index, axis) if unknowns.occur_in(size) else size
            for axis, size in enumerate(each.shape)
        ]
        fields.append(to_relax(each.with_shape(shape), inputs[0].ty.vdevice))
    whole = fields[0] if isinstance(result, Type) else relax.TupleType(fields)
    return _checked_first(builder, Use(op, inputs, attributes, whole, rule.extents))


def _checked_first(builder: relax.BlockBuilder, use: Use) -> Use:
    """`use`, after a call that checks its inputs where the kernel cannot, or would be too late.

    Relax allocates the result before the kernel runs, also if an extent has come out negative.
    """
    unknowns, types = kernel.Unknowns(), [from_relax(each.ty) for each in use.inputs]
    named = [each for each in types if each is not None]
    _, deferred = use.op.infer(unknowns.types(use.op, named, use.attributes), use.attributes)
    extents = [extent for field in fields_of(use.type) for extent in field.shape.values]
    given = [extent for each in named for extent in each.shape]
    early = not all(
        Analyzer().can_prove(e >= 0)
        or isinstance(e, tir.Var)
        or any(provably_equal(fold(e), x) for x in given)
        for e in extents
    )
    if use.after or not any(early or unknowns.occur_in(pair[0]) for pair in deferred):
        return use
    rule = _Rule(builder, use.op, use.inputs, named, use.attributes)
    return dataclasses.replace(use, after=[rule.extent(0, None)])


class _Rule:
    """Emits calls that run the shape rule of an op on the contents of its inputs."""

    def __init__(
        self,
        builder: relax.BlockBuilder,
        op: Op,
        inputs: Sequence[Expr],
        types: Sequence[Type],
        attributes: Mapping[str, Any],
    ) -> None:
        self.builder, self.op, self.types, self.attributes = builder, op, types, attributes
        self.reads = [slot.reads_values for slot in op.slots(len(inputs), attributes)]
        self.vectors = [each for each, reads in zip(inputs, self.reads, strict=True) if reads]
        self.extents: list[Expr] = []

    def extent(self, output: int, axis: int | None) -> Int:
        """An extent of an output, as a new variable. With no axis, 0 once the inputs are checked.

        It is returned by value, since Relax would allocate a tensor for it on the GPU.
        """
        if not self.extents:
            self.vectors = list(map(self._on_host, self.vectors))
        symbols, nest, buffers, inputs = Symbols(), Nest(), [], []
        for each, reads in zip(self.types, self.reads, strict=True):
            shape = symbols.inside(tuple(each.shape))
            if reads:
                buffers.append(compat.declare(list(map(as_expr, shape)), each.dtype, "values"))
            inputs.append(buffers[-1] if reads else shape)
        attributes = {name: symbols.inside(value) for name, value in self.attributes.items()}
        types = kernel.run_rule(nest, self.op, inputs, attributes)
        nest.emit(tir.Return(as_expr(0 if axis is None else types[output].shape[axis])))
        scalars, parameters = symbols.scalars(buffers)
        integer = tvm.ir.PrimType("int64")
        function = tir.PrimFunc([*buffers, *parameters], nest.finish(), integer)
        function = function.with_attr(
            FINISHED | {"tirx.is_host_func": True, "s_tir": True, EXTENT: True}
        )
        symbol = self.builder.add_func(function, f"{self.op.name.replace('.', '_')}_extent")
        # No type may mention a dataflow variable.
        builder = self.builder
        emit = builder.emit_output if builder.current_block_is_dataflow() else builder.emit
        value = emit(relax.Call(symbol, [*self.vectors, *scalars]))
        if axis is None:
            return value
        name = tir.Var("extent", "int64")
        builder.match_cast(relax.ShapeExpr([value]), relax.ShapeType([name]))
        self.extents.append(name)
        return name

    def _on_host(self, vector: Expr) -> Expr:
        place = map(relax.prim_value, _CPU)
        copy = relax.call_pure_packed("vm.builtin.to_device", vector, *place, ty_args=vector.ty)
        return self.builder.emit(copy)
