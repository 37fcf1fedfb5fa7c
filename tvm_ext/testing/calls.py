"""A sample as a Relay call, and the kernels that Relay makes of that call."""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import autotvm, relay, te
from tvm.autotvm.task.space import ConfigEntity, OtherOptionEntity
from tvm.relay.backend import te_compiler

from relay_ops import kernel
from relay_ops.hosts.relay import attrs, register
from relay_ops.hosts.relay.types import fields_of
from relay_ops.op import OMITTED, Op, Slot
from topi_ext.compat import PrimFunc, Target
from topi_ext.scalar import dims, known

from .sample import Sample

__all__ = ["Call"]


@dataclass(frozen=True)
class Call:
    """A typed function whose body is one call of `op`, perhaps followed by an epilogue."""

    op: Op
    function: relay.Function
    attributes: Mapping[str, Any]

    @classmethod
    def of(cls, op: Op, sample: Sample, dynamic: Collection[str] = ()) -> "Call":
        """The call that `sample` makes. No extent of the inputs named in `dynamic` is known."""
        given = dict(zip(op.inputs, sample.arguments, strict=False))
        omitted = {OMITTED: tuple(name for name in op.optional if given.get(name) is None)}
        names = [slot.name.partition("[")[0] for slot in op.slots(len(sample.inputs), omitted)]
        inputs = [
            relay.var(
                f"{name}_",  # as C++ it could be a keyword
                shape=[relay.Any() if name in dynamic else size for size in each.shape],
                dtype=each.dtype.name,
            )
            for name, each in zip(names, sample.inputs, strict=True)
        ]
        result = op(*op.arrange(inputs, omitted)[0], **sample.attributes)
        call = result.astuple() if isinstance(result, relay.TupleWrapper) else result
        return cls(op, _typed(inputs, call)["main"], attrs.decode(op, call.attrs))

    @property
    def slots(self) -> list[Slot]:
        """What each input of a call without an epilogue stands for."""
        return self.op.slots(len(self.function.params), self.attributes)

    @property
    def output_types(self) -> list[relay.TensorType]:
        """What type inference says of each output."""
        return fields_of(self.function.ret_type)

    @property
    def has_static_outputs(self) -> bool:
        """Whether the call needs no shape function."""
        return all(known(*dims(each)) for each in self.output_types)

    def with_epilogue(self, shapes: Sequence[Sequence[int]]) -> "Call | None":
        """The last output as float32, plus a new input of each of `shapes`, if Relay fuses that."""
        body = self.function.body
        if isinstance(self.function.ret_type, relay.TupleType):
            body = relay.TupleGetItem(body, len(self.output_types) - 1)
        terms = [relay.var(f"term{at}", shape=shape) for at, shape in enumerate(shapes)]
        module = _typed([*self.function.params, *terms], sum(terms, body.astype("float32")))
        last_group = relay.transform.FuseOps(fuse_opt_level=1)(module)["main"].body
        if not all(isinstance(each, relay.Var | relay.Tuple) for each in last_group.args):
            return None
        return dataclasses.replace(self, function=module["main"])

    def placeholders(self) -> list[te.Tensor]:
        """A TE tensor for each input of a static call."""
        types = [each.checked_type for each in self.function.params]
        return [te.placeholder(each.shape, each.dtype) for each in types]

    def lower(self, target: Target, knobs: Mapping[str, Any] | None = None) -> PrimFunc:
        """The kernel, as `relay.build` would make it with a tuning log that sets `knobs`."""
        entities = {name: OtherOptionEntity(value) for name, value in (knobs or {}).items()}
        tuned = autotvm.task.ApplyConfig(ConfigEntity(0, "", entities, []))
        compiler = te_compiler.get()
        compiler.clear()  # its cache knows nothing of knobs
        try:
            with tuned if knobs else contextlib.nullcontext(), target:
                lowered = compiler.lower(self.function.with_attr("Primitive", 1), target)
        except RuntimeError as error:  # which only quotes the real one
            raise error.__context__ or error from None
        finally:
            compiler.clear()
        [function] = lowered.funcs.functions.values()
        return function

    def lower_shape_function(self) -> PrimFunc:
        """The function from each input's shape, or its contents, to each output's shape."""
        inputs = []
        for parameter, slot in zip(self.function.params, self.slots, strict=True):
            found = parameter.checked_type
            shape = [
                te.size_var("size") if isinstance(size, tvm.tir.Any) else size
                for size in found.shape
            ]
            if kernel.sees_contents(self.op, slot):
                inputs.append(te.placeholder(shape, found.dtype))
            else:
                inputs.append(te.placeholder([len(shape)] if shape else [], "int64"))
        ranks = [len(each.shape) for each in self.output_types]
        outputs = register.shape_function(self.op, self.attributes, inputs, ranks)
        schedule = te.create_schedule([each.op for each in outputs])
        return tvm.lower(schedule, [*inputs, *outputs])["main"]


def _typed(parameters: Sequence[relay.Var], body: relay.Expr) -> tvm.IRModule:
    return relay.transform.InferType()(tvm.IRModule.from_expr(relay.Function(parameters, body)))
