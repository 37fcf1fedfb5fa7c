"""Which Relax expressions keep the rows of a ragged value, and so may keep its offsets."""

import functools
from collections.abc import Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from topi_ext.compat import Analyzer, PrimFunc
from topi_ext.scalar import provably_equal

from ...host import Expr
from . import blocks
from .kernel import Use
from .types import fields_of, from_relax, has_shape


def keeps_rows(builder: relax.BlockBuilder, result: Expr, source: Expr) -> bool:
    """Whether row i of `result` stands for row i of `source`."""
    result, source = builder.normalize(result), builder.normalize(source)

    @functools.cache
    def keeps(expr: Expr) -> bool:
        if tvm_ffi.structural_equal(expr, source):
            return True
        if isinstance(expr, relax.Var):
            value = builder.lookup_binding(expr)
            return value is not None and keeps(value)
        if isinstance(expr, relax.TupleGetItem):
            return keeps(expr.tuple_value)
        return any(map(keeps, _row_givers(builder.get(), expr)))

    return keeps(result)


def _row_givers(mod: tvm.IRModule, call: Expr) -> Sequence[Expr]:
    """The arguments whose rows `call` keeps."""
    if use := Use.recorded(mod, call):
        giver = use.op.arrange(use.inputs, use.attributes)[0][use.op.inputs.index(use.op.rows_from)]
        return [giver] if use.op.keeps_rows_of(from_relax(giver.ty), use.attributes) else []
    if blocks.op_name(call) == "relax.reshape":  # its indices are too tangled to follow
        return call.args[:1] if _as_many_rows(call.args[0].ty, call.ty) else []
    found = blocks.legalized(mod, call)
    if found is None:
        return []
    function, arguments = found
    results = fields_of(call.ty)
    return [
        argument
        for argument, buffer in zip(arguments, function.params, strict=False)
        if all(_as_many_rows(argument.ty, each) for each in results)
        and set(function.params[-len(results) :]) <= _aligned_with(function, buffer)
    ]


def _as_many_rows(a: Any, b: Any) -> bool:
    if not (has_shape(a) and has_shape(b) and a.ndim and b.ndim):
        return False
    return provably_equal(a.shape.values[0], b.shape.values[0])


def _aligned_with(function: PrimFunc, buffer: Any) -> set[Any]:
    """The buffers of `function` whose row i is computed from row i of `buffer`, and no other."""
    aligned = {buffer}
    for block in blocks.blocks_of(function) or []:
        reads = [read for read in block.reads if read.source in aligned]
        analyzer = Analyzer()
        for axis in block.iter_vars:
            analyzer.bind(axis.var, axis.dom)
        for write in block.writes if reads else []:
            if not write.region or not all(
                analyzer.can_prove_equal(read.region[0].min, write.region[0].min)
                and analyzer.can_prove_equal(read.region[0].extent, 1)
                for read in reads
            ):
                return set()
            aligned.add(write.source)
    return aligned
