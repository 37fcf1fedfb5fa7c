"""Lowering a group of fused ops around one op that has a schedule of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tvm import te

from .. import compat
from ..compat import Buffer, Expr, PrimFunc, Schedule, Tensor
from ..scalar import all_of, dims, maximum, product
from . import stages
from .checks import DataCheck
from .nest import Nest
from .views import Epilogue, Output, View, storage_type


class Machine(Protocol):
    """What lowering needs from a kind of target."""

    @property
    def index_type(self) -> str:
        """The type of loop counters and addresses."""

    @property
    def is_host(self) -> bool:
        """Whether it is the machine that calls the kernels."""

    def verify(self, nest: Nest, checks: Sequence[DataCheck]) -> None:
        """Raise at run time if a check fails. Each may rely on those before it."""

    def fill(
        self, nest: Nest, output: Output, tensor: Tensor, views: Mapping[Tensor, View]
    ) -> None:
        """The default schedule: compute `tensor` into `output` from the tensors in `views`."""


@dataclass(frozen=True)
class LoopNest:
    """A schedule that spells out its loops.

    It is called as ``emit(nest, machine, *inputs, output, **attributes, **knobs)``, with a `View`
    per input and an `Output`, or a list of them. `knobs` lists the values that a tuner may try
    for each knob; the first is the default. `applies`, given the input tensors and the
    attributes, may hand a case over to the default schedule.
    """

    emit: Callable[..., None]
    knobs: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    applies: Callable[..., bool] | None = None

    def settings(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """A value for every knob: the one in `chosen`, else the default."""
        return {name: chosen.get(name, values[0]) for name, values in self.knobs.items()}


def loop_nest(
    applies: Callable[..., bool] | None = None, **knobs: Sequence[Any]
) -> Callable[[Callable[..., None]], LoopNest]:
    """Decorator that makes a `LoopNest` of a function."""
    return lambda emit: LoopNest(emit, knobs, applies)


#: A `LoopNest`, or a function that applies primitives to a TIR `Schedule`.
AnySchedule = LoopNest | Callable[[Schedule], None]


@dataclass(frozen=True)
class Anchor:
    """One use of an op, in a group of fused ops."""

    #: One per parameter of the op: None for an optional one that is left out.
    arguments: Sequence[Tensor | None]
    attributes: Mapping[str, Any]
    #: What the compute returned: a tensor, or a list of them.
    computed: Tensor | Sequence[Tensor]
    #: The tensors that the rest of the group reads: the computed ones, or stand-ins for them.
    results: Sequence[Tensor]
    #: Conditions on dynamic shapes or on single elements, with their messages.
    assertions: Sequence[tuple[Expr, str]] = ()
    #: Given the input views, what the data must satisfy.
    checks: Callable[..., Sequence[DataCheck]] | None = None

    @property
    def inputs(self) -> list[Tensor]:
        """The tensors among the arguments."""
        return [each for each in self.arguments if each is not None]

    @property
    def definitions(self) -> list[Tensor]:
        """The computed tensors."""
        return list(self.computed) if isinstance(self.computed, list | tuple) else [self.computed]


def lower(
    arguments: Sequence[Tensor],
    outputs: Sequence[Tensor],
    anchor: Anchor,
    schedule: AnySchedule | None,
    machine: Machine,
    knobs: Mapping[str, Any],
    may_broadcast: bool = False,
) -> PrimFunc:
    """The function of (*arguments, *outputs) that computes a fused group around `anchor`.

    See `View` for `may_broadcast`.
    """
    if schedule is not None and not isinstance(schedule, LoopNest):
        return _lower_primitives(arguments, outputs, anchor, schedule, machine)
    # A CPU reads the arrays of its caller where they lie.
    buffers = [
        compat.declare(t.shape, str(t.dtype), _name(t, machine), aligned=aligned)
        for tensors, aligned in ((arguments, not machine.is_host), (outputs, True))
        for t in tensors
    ]
    group = _Group(arguments, outputs, buffers, machine, may_broadcast)
    group.assert_shapes(anchor)
    if set(anchor.results) & set(stages.upstream(outputs)):  # `zeros_like` never reads it
        group.run(anchor, schedule, knobs)
    group.materialize(outputs)
    return compat.prim_func(buffers, group.nest.finish())


def _name(tensor: Tensor, machine: Machine) -> str:
    """A device's kernels are written in C++, where a name such as ``new`` is taken."""
    return str(tensor.op.name) if machine.is_host else f"{tensor.op.name}_"


def _lower_primitives(
    arguments: Sequence[Tensor],
    outputs: Sequence[Tensor],
    anchor: Anchor,
    schedule: Callable[[Schedule], None],
    machine: Machine,
) -> PrimFunc:
    """Apply a TIR schedule, and put the anchor's run-time checks in front of it."""
    defined = dict(zip(anchor.results, anchor.definitions, strict=True))
    outputs = [defined.get(tensor, tensor) for tensor in outputs]
    scheduled = Schedule(te.create_prim_func([*arguments, *outputs]))
    schedule(scheduled)
    function = scheduled.mod["main"]
    if not (anchor.assertions or anchor.checks):
        return function
    group = _Group(arguments, outputs, compat.buffers_of(function), machine)
    group.assert_shapes(anchor)
    group.check_data(anchor)
    return function.with_body(compat.sequence([group.nest.finish(), function.body]))


def is_single_pass(arguments: Sequence[Tensor], outputs: Sequence[Tensor], anchor: Anchor) -> bool:
    """Whether `lower` can do without a temporary before or after the anchor."""
    if not set(anchor.inputs) <= set(arguments):
        return False
    if list(outputs) == list(anchor.results):
        return True
    one_to_one = len(outputs) == len(anchor.results) == 1
    return one_to_one and Epilogue.between(anchor.results[0], outputs[0], arguments) is not None


class _Group:
    """Emits the stages of a fused group in order, and tracks which are in memory."""

    def __init__(
        self,
        arguments: Sequence[Tensor],
        outputs: Sequence[Tensor],
        buffers: Sequence[Buffer],
        machine: Machine,
        may_broadcast: bool = False,
    ) -> None:
        self.machine, self.may_broadcast = machine, may_broadcast
        self.nest = Nest(machine.index_type)
        tensors = [*arguments, *outputs]
        views = [
            View(
                self.nest.flatten(b, product(dims(t)), storage_type(str(t.dtype))),
                dims(t),
                str(t.dtype),
                may_broadcast,
            )
            for t, b in zip(tensors, buffers, strict=True)
        ]
        self.ready = dict(zip(arguments, views, strict=False))
        self.pending = list(zip(outputs, views[len(arguments) :], strict=True))

    def assert_shapes(self, anchor: Anchor) -> None:
        """Emit the anchor's conditions on dynamic shapes."""
        for condition, message in anchor.assertions:
            self._store(stages.read_by(condition))
            holds = stages.expand(condition, self.ready, lambda t, at: self.ready[t][at])
            if compat.loads_in(holds):
                self.machine.verify(self.nest, [DataCheck(1, lambda _: holds, message)])
            else:
                self.nest.require(holds, message)

    def check_data(self, anchor: Anchor) -> list[View | None]:
        """Emit the checks on the anchor's inputs, and give these."""
        self._store(anchor.inputs)
        inputs = [None if each is None else self.ready[each] for each in anchor.arguments]
        if anchor.checks:
            self.machine.verify(self.nest, anchor.checks(*inputs, **anchor.attributes))
        return inputs

    def run(self, anchor: Anchor, schedule: LoopNest | None, knobs: Mapping[str, Any]) -> None:
        """Emit the anchor, with the rest of the group as its epilogue where that is possible."""
        inputs = self.check_data(anchor)
        outputs = [self._output(result, len(anchor.results) == 1) for result in anchor.results]
        if schedule and (not schedule.applies or schedule.applies(*inputs, **anchor.attributes)):
            output = outputs if isinstance(anchor.computed, list | tuple) else outputs[0]
            settings = {**anchor.attributes, **schedule.settings(knobs)}
            sizes = [product(each.shape) for each in outputs]
            for _ in self.nest.when(sum(sizes) > 0):
                schedule.emit(self.nest, self.machine, *inputs, output, **settings)
        else:
            self.nest.method("default")
            for tensor, output in zip(anchor.definitions, outputs, strict=True):
                self._fill(output, tensor)
        for result, output in zip(anchor.results, outputs, strict=True):
            if output.epilogue is None:
                self.ready[result] = output.view

    def materialize(self, outputs: Sequence[Tensor]) -> None:
        """Emit the outputs that the anchor has not written."""
        for tensor, view in self.pending:
            if tensor in self.ready:  # it is an output twice
                tensor = te.compute(tensor.shape, lambda *index: tensor(*index))
            self._fill(Output(self.nest, view, view.dtype), tensor)

    def _output(self, result: Tensor, alone: bool) -> Output:
        dtype = str(result.dtype)
        for at, (tensor, view) in enumerate(self.pending):
            if tensor == result:
                del self.pending[at]
                return Output(self.nest, view, dtype)
        if alone and len(self.pending) == 1:
            tensor, view = self.pending[0]
            if epilogue := Epilogue.between(result, tensor, self.ready):
                self.pending.clear()
                return Output(self.nest, view, dtype, epilogue, dict(self.ready))
        return self._temporary(result)

    def _temporary(self, tensor: Tensor) -> Output:
        dtype, shape = str(tensor.dtype), dims(tensor)
        size = maximum(product(shape), 1)
        array = self.nest.allocate(size, storage_type(dtype), "global", _name(tensor, self.machine))
        return Output(self.nest, View(array, shape, dtype, self.may_broadcast), dtype)

    def _store(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if tensor not in self.ready:
                output = self._temporary(tensor)
                self._fill(output, tensor)
                self.ready[tensor] = output.view

    def _fill(self, output: Output, tensor: Tensor) -> None:
        sources = stages.upstream([tensor], self.ready)[:-1]
        self._store([source for source in sources if stages.is_reduction(source)])
        for _ in self.nest.when(all_of(*(extent > 0 for extent in output.shape))):
            self.machine.fill(self.nest, output, tensor, self.ready)
