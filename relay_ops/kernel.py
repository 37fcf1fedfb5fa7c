"""One use of an op on TE tensors: its compute, its shape function and its lowering."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvm import te

from topi_ext import compat
from topi_ext.builder.checks import DataCheck, require, requirements_of
from topi_ext.builder.lowering import Anchor, AnySchedule, Machine
from topi_ext.builder.nest import Nest
from topi_ext.builder.views import View
from topi_ext.compat import Buffer, Expr, Stmt, Target, Tensor, tir
from topi_ext.scalar import Int, all_of, as_expr, dims, fold, known, maximum, wide
from topi_ext.targets.cpu import Cpu
from topi_ext.targets.gpu import Gpu

from .infer_shape import Type, Values
from .op import Implementation, Op, Slot, as_list

#: The kinds of fusion by which an op may end up in the kernel of a stock op.
VANISHING = ("inline", "elementwise")


class Unknowns:
    """Stands in for the contents of `Values` inputs, wherever these cannot be read."""

    def __init__(self) -> None:
        self.variables: list[Any] = []

    def fresh(self, *_: object) -> Int:
        """A value that equals no other."""
        self.variables.append(tir.Var("unknown", "int64"))
        return self.variables[-1]

    def keep(self, value: Int) -> Int:
        """`value`, or a short stand-in if it depends on the contents of an input."""
        return self.fresh() if self.occur_in(value) else value

    def types(self, op: Op, inputs: Sequence[Type], attributes: Mapping[str, Any]) -> list[Type]:
        """`inputs` as the rule of `op` takes them."""
        return [
            Values(each.shape, each.dtype, read=self.fresh, largest=self.fresh, keep=self.keep)
            if slot.reads_values
            else each
            for each, slot in zip(inputs, op.slots(len(inputs), attributes), strict=True)
        ]

    def occur_in(self, value: Int) -> bool:
        """Whether `value` depends on the contents of an input."""
        return not known(value) and compat.mentions(value, self.variables)


def implementation_of(op: Op) -> Implementation:
    """The kernel of `op`."""
    if op.implementation is None:
        raise RuntimeError(f"{op.label}: it has no compute yet; call its implement()")
    return op.implementation


def backend_of(target: Target) -> str:
    """Which of an op's schedules serves `target`: cpu, arm_cpu, cuda, or gpu for the default."""
    if "gpu" in list(target.keys):
        return "cuda" if target.kind.name == "cuda" else "gpu"
    return "arm_cpu" if Cpu.of(target).arch in ("aarch64", "arm") else "cpu"


def machine_of(target: Target) -> Machine:
    """What schedules get to know about `target`."""
    return Gpu.of(target) if "gpu" in list(target.keys) else Cpu.of(target)


def schedule_of(op: Op, target: Target) -> AnySchedule | None:
    """The schedule of `op` for `target`; None for the default."""
    if target.kind.name == "c":  # no vector types there
        return None
    return implementation_of(op).schedules.get(backend_of(target))


def apply(
    op: Op,
    inputs: Sequence[Tensor],
    attributes: Mapping[str, Any],
    allocated: Sequence[Sequence[Int]] = (),
) -> Anchor:
    """Run the compute of `op`. `allocated` gives the output extents that depend on data."""
    implementation, unknowns = implementation_of(op), Unknowns()
    types = unknowns.types(
        op, [Type(dims(tensor), str(tensor.dtype)) for tensor in inputs], attributes
    )
    result, deferred = op.infer(types, attributes)
    label = op.label_for(attributes)
    arguments, attributes = op.arrange(inputs, attributes)
    if "shapes" in inspect.signature(implementation.compute).parameters:
        attributes["shapes"] = [
            [
                wide(allocated[i][axis]) if unknowns.occur_in(size) else size
                for axis, size in enumerate(each.shape)
            ]
            for i, each in enumerate(as_list(result))
        ]
    with requirements_of(label) as requirements:
        computed = _compute(op, arguments, attributes)
    _expect_types(op, as_list(computed), as_list(result))
    # The shape function has made the assertions on contents.
    assertions = [pair for pair in deferred if not unknowns.occur_in(pair[0])]
    for condition, message in requirements.deferred:
        _expect_whole_call(condition, message, [*inputs, *as_list(computed)])
        if not any(compat.same_expression(condition, other) for other, _ in assertions):
            assertions.append((condition, message))
    checks = _labelled(op, implementation.checks) if implementation.checks else None
    return Anchor(arguments, attributes, computed, as_list(computed), assertions, checks)


def _expect_whole_call(condition: Expr, message: str, tensors: Sequence[Tensor]) -> None:
    """A condition on the index of an element has no one value that could be asserted."""
    extents = [size for tensor in tensors for size in dims(tensor) if not known(size)]
    bound = [variable for size in extents for variable in compat.variables_in(size)]
    if not all(any(map(each.same_as, bound)) for each in compat.variables_in(condition)):
        raise TypeError(f"{message}: this condition varies by element; give it as a DataCheck")


def _compute(op: Op, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> Any:
    compute = implementation_of(op).compute
    try:
        inspect.signature(compute).bind(*inputs, **attributes)
    except TypeError as error:
        raise TypeError(
            f"{op.label}: its compute must take {op.inputs} and {list(attributes)}: {error}"
        ) from None

    given = [each for each in inputs if each is not None]

    def own(tensor: Any) -> Tensor:
        """An output needs memory of its own, also if it is just an input."""
        if not isinstance(tensor, te.Tensor):
            raise TypeError(f"{op.label}: its compute must return tensors, not {tensor!r:.60}")
        return te.compute(tensor.shape, lambda *i: tensor(*i)) if tensor in given else tensor

    computed = compute(*inputs, **attributes)
    return list(map(own, computed)) if isinstance(computed, list | tuple) else own(computed)


def _expect_types(op: Op, computed: Sequence[Tensor], inferred: Sequence[Type]) -> None:
    """Fused ops and the executor trust the rule, so a compute that differs would corrupt memory."""

    def expect(agree: bool, what: str, by_rule: Any, by_compute: Any) -> None:
        require(agree, "its rule gives {} {} but its compute has {}", what, by_rule, by_compute)

    with requirements_of(op.label):
        expect(len(inferred) == len(computed), "a result count of", len(inferred), len(computed))
        for tensor, each in zip(computed, inferred, strict=True):
            shape, dtype = dims(tensor), str(tensor.dtype)
            pairs = zip(map(fold, each.shape), shape, strict=False)
            alike = len(shape) == each.rank and all(a == b for a, b in pairs if known(a, b))
            expect(alike, "shape", each.shape, shape)
            expect(dtype == each.dtype, "dtype", each.dtype, dtype)


def _labelled(op: Op, checks: Callable[..., Sequence[DataCheck]]) -> Callable[..., list[DataCheck]]:
    def labelled(*views: View | None, **attributes: Any) -> list[DataCheck]:
        found = checks(*views, **attributes)
        return [dataclasses.replace(each, message=f"{op.label}: {each.message}") for each in found]

    return labelled


def run_rule(
    nest: Nest, op: Op, inputs: Sequence[Buffer | Sequence[Int]], attributes: Mapping[str, Any]
) -> list[Type]:
    """Emit host code that checks the inputs of `op`, and give the types of its outputs.

    Each of `inputs` is the buffer of a `Values` input, or else the shape of the input.
    """

    def largest(count: Int, term: Callable[[Int], Int]) -> Int:
        best = nest.variable(as_expr(0))
        for index in nest.range(count):
            best.set(as_expr(maximum(best.value, term(index))))
        return best.value

    def describe(given: Any, slot: Slot) -> Type:
        if slot.reads_values:
            return Values(
                dims(given), "", read=_reader(nest, given), largest=largest, keep=nest.keep
            )
        return Type(given, "")

    slots = op.slots(len(inputs), attributes)
    result, pending = op.infer(list(map(describe, inputs, slots)), attributes)
    for condition, message in pending:
        nest.require(condition, message)
    return as_list(result)


def _reader(nest: Nest, vector: Buffer) -> Callable[[Int], Int]:
    def read(index: Int) -> Int:
        # The rule may read before its requirements have been asserted.
        inside = as_expr(all_of(index >= 0, index < dims(vector)[0]), "bool")
        element = tir.BufferLoad(vector, [as_expr(index)])
        return nest.keep(tir.if_then_else(inside, as_expr(element), as_expr(0)))

    return read


def shape_function(
    op: Op,
    inputs: Sequence[Buffer | None],
    attributes: Mapping[str, Any],
    outputs: Sequence[Buffer],
) -> Stmt:
    """Host code that writes each output's shape to an int64 vector in `outputs`.

    Each of `inputs` holds the contents of an input if `sees_contents` says so, or else its shape;
    None stands for a scalar.
    """
    nest = Nest()

    def describe(buffer: Buffer | None, slot: Slot) -> Buffer | Sequence[Int]:
        if slot.reads_values or buffer is None:
            return () if buffer is None else buffer
        if sees_contents(op, slot):
            return dims(buffer)
        return list(map(_reader(nest, buffer), range(dims(buffer)[0])))

    slots = op.slots(len(inputs), attributes)
    types = run_rule(nest, op, list(map(describe, inputs, slots)), attributes)
    for each, buffer in zip(types, outputs, strict=True):
        for axis, extent in enumerate(each.shape):
            nest.emit(tir.BufferStore(buffer, as_expr(extent), [axis]))
    return nest.finish()


def sees_contents(op: Op, slot: Slot) -> bool:
    """Whether the shape function gets an input itself. Inputs in one tuple all come alike."""
    return any(op.reads_values) if op.is_flexible else slot.reads_values


def result_types(
    op: Op, inputs: Sequence[Type], attributes: Mapping[str, Any]
) -> Type | Sequence[Type]:
    """What a call gives. An extent that depends on data equals no other."""
    return op.infer(Unknowns().types(op, inputs, attributes), attributes)[0]
