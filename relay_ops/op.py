"""The op-definition API. It knows no graph IR: one definition serves Relay and Relax."""

import dataclasses
import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from topi_ext.builder.checks import DataCheck, require, requirements_of
from topi_ext.builder.lowering import AnySchedule
from topi_ext.scalar import known

from . import host
from .infer_shape import Type, Values, expect_supported
from .nested import Nested, rows_of

__all__ = ["Op", "define_op", "registered_ops"]

#: ``epilogue``: elementwise ops that follow join the kernel. ``inline``: each output element is
#: one cheap read, so the op may also vanish into its neighbours. ``elementwise``: it may
#: also be another op's epilogue. ``none``: a kernel of its own. ``view``: it gives the elements of
#: its first input as they lie, so an executor may skip it.
Fusion = Literal["epilogue", "inline", "elementwise", "none", "view"]
Hook = TypeVar("Hook", bound=Callable[..., Any])

#: The attribute in which a call lists the optional inputs that it lacks.
OMITTED = "omitted_inputs"

#: What Relay's text format can read back.
_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_REGISTRY: dict[str, "Op"] = {}


@dataclass(frozen=True)
class Implementation:
    """A compute, its schedules by kind of target, and the checks on its data."""

    compute: Callable[..., Any]
    schedules: Mapping[str, AnySchedule | None]
    checks: Callable[..., Sequence[DataCheck]] | None


class Slot(NamedTuple):
    """One input of a call: its name, and whether the output's shape depends on its contents."""

    name: str
    reads_values: bool


class Op:
    """An operator. Call it to add it to a graph; see `define_op`."""

    def __init__(
        self,
        name: str,
        rule: Callable[..., Any],
        fusion: Fusion,
        keeps_rows: bool | Callable[..., bool],
        per_sequence: bool,
        rows_from: str | None,
        known_as: str | Callable[..., str] | None,
    ) -> None:
        self.name, self.rule, self.fusion = name, rule, fusion
        self.keeps_rows, self.per_sequence, self.known_as = keeps_rows, per_sequence, known_as
        self.implementation: Implementation | None = None
        #: Whether calls on equal inputs may differ, so that none is computed in advance.
        self.is_stateful = False
        #: What the decorators `gradient`, `layout` and so on were given, by their names.
        self.hooks: dict[str, Any] = {}
        self.signature = inspect.signature(rule)
        self.annotations = typing.get_type_hints(rule)
        parameters = self.signature.parameters.values()
        self.inputs = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
        self.attributes = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        self.optional = [p.name for p in parameters if p.name in self.inputs and p.default is None]
        self.variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        if not self.inputs or any(p.kind is p.VAR_KEYWORD for p in parameters):
            raise TypeError(
                f"{name}: the rule must name its inputs and attributes: {self.signature}"
            )
        if rows_from not in (None, *self.inputs):
            raise ValueError(f"{name}: rows_from {rows_from!r} is none of the inputs {self.inputs}")
        kinds = [self.annotations.get(each, Type) for each in self.inputs]
        for each, kind in zip(self.inputs, kinds, strict=True):
            if kind not in (Type, Values, Type | None, Values | None):
                raise TypeError(
                    f"{name}: input {each} must be a Type or Values; attributes come after a *"
                )
        if self.optional:
            self.attributes[OMITTED] = ()
        self.rows_from = rows_from or self.inputs[0]
        #: Per input, whether the output's shape depends on its contents.
        self.reads_values = [kind in (Values, Values | None) for kind in kinds]
        functools.update_wrapper(self, rule)

    @property
    def is_flexible(self) -> bool:
        """Whether calls differ in their number of inputs."""
        return self.variadic or bool(self.optional)

    def slots(self, count: int, attributes: Mapping[str, Any]) -> list[Slot]:
        """What each of the `count` inputs of a call stands for."""
        pairs = zip(self.inputs, self.reads_values, strict=True)
        slots = [Slot(*pair) for pair in pairs if pair[0] not in attributes.get(OMITTED, ())]
        if self.variadic:
            name, reads = slots.pop()
            slots += [Slot(f"{name}[{i}]", reads) for i in range(count - len(slots))]
        return slots

    def arrange(
        self, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The inputs and attributes of a call as the rule takes them, with None where omitted."""
        arguments, keywords = list(inputs), dict(attributes)
        for name in keywords.pop(OMITTED, ()):
            arguments.insert(self.inputs.index(name), None)
        return arguments, keywords

    @property
    def label(self) -> str:
        """The name that messages use."""
        return self.known_as if isinstance(self.known_as, str) else self.name.removeprefix("ext.")

    def label_for(self, attributes: Mapping[str, Any]) -> str:
        """The name that messages use for a call with `attributes`."""
        if callable(self.known_as):
            return self.known_as(**self.arrange([], attributes)[1])
        return self.label

    def implement(
        self,
        compute: Callable[..., Any],
        *,
        cpu: AnySchedule | None = None,
        arm_cpu: AnySchedule | None = None,
        cuda: AnySchedule | None = None,
        checks: Callable[..., Sequence[DataCheck]] | None = None,
    ) -> None:
        """Give the op its kernel.

        Parameters
        ----------
        compute : Takes a TE tensor per input and the attributes, and returns the output tensor or
            a list of them. If it has a parameter `shapes`, that receives the output shapes.
        cpu, arm_cpu, cuda : A function that applies primitives to a TIR schedule, or a
            `topi_ext.loop_nest`. ARM falls back on `cpu`, and any target on a sound default.
        checks : Takes a `topi_ext.View` per input and the attributes, and lists what the data must
            satisfy. A failure raises before the kernel runs.
        """
        if self.implementation is not None and self.name.startswith("ext."):
            raise ValueError(f"{self.label}: it is already implemented; define another op")
        schedules = {"cpu": cpu, "arm_cpu": arm_cpu or cpu, "cuda": cuda}
        self.implementation = Implementation(compute, schedules, checks)
        try:
            host.announce(self)
        except ValueError:  # the name is taken, and this op must not be mistaken for its owner
            del _REGISTRY[self.name]
            raise

    def gradient(self, rule: Hook) -> Hook:
        """Decorator: how `relay.transform.gradient` passes through the op.

        ``rule(seed, result, *inputs, **attributes)`` gives the gradient of the first input, or a
        list for the first few. The others, and each None, get zeros.
        """
        return self._hook("gradient", rule)

    def layout(self, rule: Hook, declared: Callable[..., str] | None = None) -> Hook:
        """Decorator: how the op follows a change in the layout of its first input.

        ``rule(data, old, new, **attributes)`` takes that input's type and two layouts, such as
        NCHW and NHWC. It gives the attributes that must change, or None if the op cannot follow.
        If the attributes fix a layout, ``declared(data, **attributes)`` tells it.
        """
        self.hooks["declared_layout"] = declared
        return self._hook("layout", rule)

    def mixed_precision(self, rule: Hook) -> Hook:
        """Decorator: ``rule(dtype, **attributes)`` says if `ToMixedPrecision` narrows the op.

        It gives ``"always"``, ``"never"``, or ``"follow"`` for when the inputs are narrow.
        """
        return self._hook("mixed_precision", rule)

    def quantized(self, rule: Hook) -> Hook:
        """Decorator: how `FakeQuantizationToInteger` passes through the op.

        ``rule(call, data, affine, **attributes)`` takes the call on integers, and the type and
        affine type of its first input. It gives an expression and its affine type.
        """
        return self._hook("quantized", rule)

    def legalize(self, rule: Hook) -> Hook:
        """Decorator: ``rule(*inputs, **attributes)`` may replace a call in any `relay.build`.

        It gives a Relay expression, or None to keep the call.
        """
        return self._hook("legalize", rule)

    def sample_inputs(self, rule: Hook) -> Hook:
        """Decorator: valid data for a tuner, which otherwise draws all inputs at random.

        ``rule(random, *types, **attributes)`` takes a NumPy generator and static types, and gives
        arrays by the names of the inputs that need care.
        """
        return self._hook("sample_inputs", rule)

    def sample_extents(self, rule: Hook) -> Hook:
        """Decorator: the sizes at which a tuner measures inputs whose first axis is dynamic.

        ``rule(**attributes)`` gives, by the name of an input, extents to try in order until the
        op's rule accepts them.
        """
        return self._hook("sample_extents", rule)

    def flops(self, rule: Hook) -> Hook:
        """Decorator: ``rule(result, *types, **attributes)`` counts the arithmetic, for profiles."""
        return self._hook("flops", rule)

    def _hook(self, name: str, rule: Hook) -> Hook:
        self.hooks[name] = rule
        if self.implementation is not None:
            host.announce(self)
        return rule

    def infer(
        self, inputs: Sequence[Type], attributes: Mapping[str, Any], limits: bool = True
    ) -> tuple[Type | Sequence[Type], list[tuple[Any, str]]]:
        """The output types, and the (condition, message) pairs left for run time.

        Without `limits`, the caller sees to it that dynamic sizes are not too large.
        """
        with requirements_of(self.label_for(attributes)) as requirements:
            pairs = zip(inputs, self.slots(len(inputs), attributes), strict=True)
            named = [dataclasses.replace(each, name=slot.name) for each, slot in pairs]
            for each in named:
                expect_supported(each, limits)
            arguments, keywords = self.arrange(named, attributes)
            result = self.rule(*arguments, **keywords)
            for each in as_list(result):
                if not isinstance(each, Type):
                    raise TypeError(f"{self.label}: its rule must return Types, not {each!r:.60}")
                sound = all(extent >= 0 for extent in each.shape if known(extent))
                require(sound, "the output would have shape {}", each.shape)
                expect_supported(dataclasses.replace(each, name="the output"), limits)
        return result, requirements.deferred

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Add the op to a graph. Ragged inputs bring their offsets; the result keeps its own."""
        given = dict(zip(self.inputs, args, strict=False)) | kwargs
        ragged = given[self.rows_from] if isinstance(given.get(self.rows_from), Nested) else None
        if ragged and "offsets" in self.inputs and "offsets" not in given:
            kwargs.setdefault("offsets", None)
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.label}: {error}") from None
        bound.apply_defaults()
        values = bound.arguments
        if ragged and values.get("offsets", True) is None:
            values["offsets"] = ragged.offsets[-1]
        values[OMITTED] = tuple(name for name in self.optional if values[name] is None)
        attributes = {name: values[name] for name in self.attributes}
        present = [values[name] for name in self.inputs if name not in values[OMITTED]]
        present += present.pop() if self.variadic else ()
        slots = self.slots(len(present), attributes)
        inputs = [self._input(slot.name, each) for slot, each in zip(slots, present, strict=True)]
        result = host.current().call(self, inputs, attributes)
        return self.carry(ragged, result, attributes) if ragged else result

    def carry(self, source: Nested, result: Any, attributes: Mapping[str, Any]) -> Any:
        """`result` with the offsets of `source` that still describe it."""
        levels = source.offsets[:-1] if self.per_sequence else ()
        if self.keeps_rows_of(host.current().type_of(source.data), attributes):
            levels = source.offsets
        if not levels:
            return result
        if host.current().is_expr(result):
            return type(source)(result, levels)
        return [type(source)(part, levels) for part in result]

    def keeps_rows_of(self, data: Type | None, attributes: Mapping[str, Any]) -> bool:
        """Whether row i of each output stands for row i of an input of type `data`."""
        if callable(self.keeps_rows):
            return data is not None and self.keeps_rows(data, **self.arrange([], attributes)[1])
        return self.keeps_rows

    def _input(self, name: str, value: Any) -> host.Expr:
        value = rows_of(value)
        if not host.current().is_expr(value):
            raise TypeError(f"{self.label}: {name} must be an expression, not {value!r:.60}")
        return value

    def __repr__(self) -> str:
        return f"<Op {self.name}>"


def as_list(value: Any) -> list[Any]:
    """The results of a rule or compute, which gives one or a list of them, as a list."""
    return list(value) if isinstance(value, list | tuple) else [value]


def define_op(
    name: str,
    *,
    fusion: Fusion = "epilogue",
    keeps_rows: bool | Callable[..., bool] = False,
    per_sequence: bool = False,
    rows_from: str | None = None,
    known_as: str | Callable[..., str] | None = None,
) -> Callable[[Callable[..., Type | Sequence[Type]]], Op]:
    """Decorator that makes an operator of its shape rule.

    The rule's positional parameters are the inputs, annotated `Type`, or `Values` if the output's
    shape depends on their contents. One whose default is None is optional, and ``*rest`` takes any
    number. Its keyword-only parameters are the attributes: numbers, strings, None, tuples of them,
    or a dataclass of them. It returns a `Type`, or a list of them.

    Parameters
    ----------
    name : The op's name in the IR, such as ``"my.gelu"``.
    fusion : What may share a kernel with the op; see `Fusion`.
    keeps_rows : Whether row i of the output stands for row i of a ragged input, which then passes
        on its offsets; or a function of that input's type and the attributes that tells.
    per_sequence : Whether the output has one row per sequence, and so keeps the outer levels.
    rows_from : The input that these two speak of; by default the first.
    known_as : For messages, the name of the function that users reach the op through; or a
        function of the attributes that tells.
    """

    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(f"define_op needs a name such as 'my.gelu', not {name!r:.60}")

    def decorate(rule: Callable[..., Type | Sequence[Type]]) -> Op:
        earlier = _REGISTRY.get(name)
        if earlier and not _is_rerun(earlier.rule, rule):
            raise ValueError(f"an op named {name} is already defined")
        if fusion not in typing.get_args(Fusion):
            raise ValueError(f"{name}: fusion {fusion!r} is none of {typing.get_args(Fusion)}")
        op = Op(name, rule, fusion, keeps_rows, per_sequence, rows_from, known_as)
        if earlier:  # whoever holds the op gets its new definition
            earlier.__dict__ = op.__dict__
        return _REGISTRY.setdefault(name, op)

    return decorate


def _is_rerun(old: Callable[..., Any], new: Callable[..., Any]) -> bool:
    """Whether `new` comes from a notebook cell that runs again, or a module that is reloaded."""
    same_name = old.__qualname__ == new.__qualname__
    return old.__module__ == new.__module__ and (same_name or new.__module__ == "__main__")


def registered_ops() -> Mapping[str, Op]:
    """Every op defined so far, by name."""
    return types.MappingProxyType(_REGISTRY)
