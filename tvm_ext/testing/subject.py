"""The checks of `opcheck`, on one sample."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relay

from relay_ops import kernel
from relay_ops.hosts.relay import attrs
from relay_ops.op import Op
from topi_ext.builder.lowering import LoopNest
from topi_ext.compat import PrimFunc
from topi_ext.scalar import dims, known

from ..serving.signature import numpy_dtype
from .bench import Bench, Kernel
from .calls import Call
from .sample import Sample
from .verdicts import TOLERANCES, expect_close, expect_equal, summary

_SENTINELS = (0x5A, 0xA5)

#: A check whose kernels have been lowered. Calling it runs them, and raises if they are wrong.
#: It gives False if there turns out to be nothing to compare.
Trial = Callable[[], object]
#: From inputs to outputs.
Run = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class Subject:
    """One sample, with what its checks share."""

    def __init__(
        self, op: Op, sample: Sample, bench: Bench, tolerance: float | None, runs: dict[str, Run]
    ) -> None:
        self.op, self.sample, self.bench, self.tolerance = op, sample, bench, tolerance
        #: Shared by all samples, since many differ in their contents only.
        self.runs = runs
        self.expected = sample.expected() if sample.reference else []

    def trials(self, checks: Iterable[str]) -> Iterator[tuple[str, str, Trial]]:
        """The (check, variant, trial) of each case. One that cannot be lowered raises when run."""
        for check in checks:
            if (check == "refusal") != (self.sample.reference is None):
                continue
            try:
                for variant, trial in getattr(self, f"_check_{check}")():
                    yield check, variant, trial
            except Exception as error:
                yield check, "", functools.partial(_raise, error)

    @functools.cached_property
    def _call(self) -> Call:
        return Call.of(self.op, self.sample)

    @functools.cached_property
    def _kernel(self) -> PrimFunc:
        return self._call.lower(self.bench.target)

    @functools.cached_property
    def _dynamic(self) -> Run:
        """The op, compiled without the knowledge of any extent that it can do without."""
        try:
            call = Call.of(self.op, self.sample, self.op.inputs)
        except ValueError:  # a list of bounds or sizes has a static length
            pairs = zip(self.op.inputs, self.op.reads_values, strict=True)
            call = Call.of(self.op, self.sample, [name for name, reads in pairs if not reads])
        return self._runner(call, call.lower(self.bench.target))

    def _check_types(self) -> Iterator[tuple[str, Trial]]:
        inferred, shapes = self._call.output_types, [each.shape for each in self.expected]
        expect_equal("the number of outputs", len(inferred), "the reference", len(shapes))
        tensors = self._call.placeholders()
        computed = kernel.apply(self.op, tensors, self._call.attributes, shapes).results
        for found, tensor, shape in zip(inferred, computed, shapes, strict=True):
            for source, actual in ("the compute", dims(tensor)), ("the reference", shape):
                expect_equal("the inferred rank", len(found.shape), source, len(actual))
                pairs = zip(dims(found), actual, strict=True)
                claimed = tuple(size if known(size) else real for size, real in pairs)
                expect_equal("the inferred shape", claimed, source, actual)
        yield "", lambda: None

    def _check_bounds(self) -> Iterator[tuple[str, Trial]]:
        run = self._guarded(self._call, self._kernel, len(self.sample.inputs))
        yield "", lambda: run(self.sample.inputs, self._blanks(_SENTINELS[0]))

    def _check_sentinel(self) -> Iterator[tuple[str, Trial]]:
        run = self.bench.real(self._kernel)

        def trial() -> None:
            runs = [run(self.sample.inputs, self._blanks(byte)) for byte in _SENTINELS]
            for one, other in zip(*runs, strict=True):
                bits = f"uint{8 * one.itemsize}"
                if len(stale := np.argwhere(one.view(bits) != other.view(bits))):
                    raise AssertionError(
                        f"{len(stale)} of {one.size} elements depend on what the output held"
                        f" before, first at {stale[0].tolist()}"
                    )

        yield "", trial

    def _check_values(self) -> Iterator[tuple[str, Trial]]:
        yield "", self._against_reference(self.bench.real(self._kernel))

    def _check_epilogue(self) -> Iterator[tuple[str, Trial]]:
        last, dtype = self.expected[-1], str(self._call.output_types[-1].dtype)
        # A bias per channel and a residual: one is broadcast and one is not.
        bias = [size if at == min(1, last.ndim - 1) else 1 for at, size in enumerate(last.shape)]
        static = self._call.has_static_outputs
        call = self._call.with_epilogue([bias, last.shape]) if static else None
        if call is None:
            return
        random = np.random.default_rng(0)
        terms = [random.integers(1, 9, shape).astype("float32") for shape in (bias, last.shape)]
        inputs = [*self.sample.inputs, *terms]
        run = self._guarded(self._call, call.lower(self.bench.target), len(inputs))

        def trial() -> None:
            [actual] = run(inputs, [_blank(last.shape, "float32", _SENTINELS[0])])
            with np.errstate(all="ignore"):
                expected = last.astype(numpy_dtype(dtype)).astype("float32") + terms[0] + terms[1]
            coarser = dtype if dtype in ("float16", "bfloat16") else "float32"
            expect_close(actual, expected, 2 * (self.tolerance or TOLERANCES[coarser]))

        yield "", trial

    def _check_dynamic(self) -> Iterator[tuple[str, Trial]]:
        run = self._dynamic
        yield "", lambda: self._compare(run(self.sample.inputs), self.expected)

    def _check_empty(self) -> Iterator[tuple[str, Trial]]:
        dynamic = None
        with contextlib.suppress(Exception):  # which is for the dynamic check to report
            dynamic = self._dynamic
        for sample in _emptied(self.sample):
            try:
                with warnings.catch_warnings():  # the reference was not written for these
                    warnings.simplefilter("ignore")
                    expected = sample.expected()
            except Exception:  # NumPy has no maximum of nothing, for one
                expected = None
            runs = {"": self._static(sample), " and dynamic shapes": dynamic}
            for variant, run in runs.items():
                if run:
                    trial = functools.partial(self._answers, run, sample, expected)
                    yield f" cut to {[each.shape for each in sample.inputs]}{variant}", trial

    def _check_knobs(self) -> Iterator[tuple[str, Trial]]:
        schedule = kernel.schedule_of(self.op, self.bench.target)
        if not (isinstance(schedule, LoopNest) and self._call.has_static_outputs):
            return  # no tuning record can apply
        for name, values in schedule.knobs.items():
            for value in values[1:]:
                try:
                    function = self._call.lower(self.bench.target, {name: value})
                    trial = self._against_reference(
                        self._guarded(self._call, function, len(self.sample.inputs))
                    )
                except Exception as error:
                    trial = functools.partial(_raise, error)
                yield f" with {name}={value!r}", trial

    def _check_serialization(self) -> Iterator[tuple[str, Trial]]:
        def trial(save: Callable[[Any], str], load: Callable[[str], Any]) -> None:
            module = load(save(tvm.IRModule.from_expr(self._call.function)))
            function = relay.transform.InferType()(module)["main"]
            tvm.ir.assert_structural_equal(function.ret_type, self._call.function.ret_type)
            loaded = attrs.decode(self.op, function.body.attrs)
            for name, given in self.sample.attributes.items():
                if not _same_attribute(loaded[name], given):
                    raise AssertionError(f"{name} comes back as {loaded[name]!r}")

        yield " as JSON", lambda: trial(tvm.ir.save_json, tvm.ir.load_json)
        yield " as text", lambda: trial(tvm.IRModule.astext, relay.parse)

    def _check_refusal(self) -> Iterator[tuple[str, Trial]]:
        run = self._static(self.sample)

        def trial() -> None:
            if self._unless_refused(run, self.sample) is not None:
                raise AssertionError("it gives a result")

        yield "", trial

    def _static(self, sample: Sample) -> Run:
        """The op compiled for the shapes of `sample`. An error on the way waits for the run."""
        if (signature := repr(sample)) not in self.runs:
            try:
                call = Call.of(self.op, sample)
                self.runs[signature] = self._runner(call, call.lower(self.bench.target))
            except Exception as error:
                self.runs[signature] = functools.partial(_raise, error)
        return self.runs[signature]

    def _guarded(self, call: Call, function: PrimFunc, inputs: int) -> Kernel:
        names = [*(slot.name for slot in call.slots), *["a fused operand"] * inputs][:inputs]
        return self.bench.guarded(function, names, ["the output"] * (len(function.params) - inputs))

    def _runner(self, call: Call, function: PrimFunc) -> Run:
        """Runs `function` as the VM does: after the shape function, if there is need of one."""
        types, run = call.output_types, self._guarded(call, function, len(self.sample.inputs))
        measure = None
        if not call.has_static_outputs:
            names = [slot.name for slot in call.slots], ["a shape"] * len(types)
            measure = self.bench.guarded_on_host(call.lower_shape_function(), *names)

        def runner(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            shapes = [dims(each) for each in types]
            if measure:
                given = [
                    each if kernel.sees_contents(self.op, slot) else _shape_tensor(each.shape)
                    for each, slot in zip(inputs, call.slots, strict=True)
                ]
                found = measure(given, [_shape_tensor([0] * len(shape)) for shape in shapes])
                shapes = [tuple(each.tolist()) if each.ndim else () for each in found]
            outputs = zip(shapes, types, strict=True)
            return run(inputs, [_blank(shape, str(t.dtype), _SENTINELS[0]) for shape, t in outputs])

        return runner

    def _blanks(self, byte: int) -> list[np.ndarray]:
        pairs = zip(self.expected, self._call.output_types, strict=True)
        return [_blank(each.shape, str(found.dtype), byte) for each, found in pairs]

    def _against_reference(self, run: Kernel) -> Trial:
        blanks = self._blanks(_SENTINELS[0])
        return lambda: self._compare(run(self.sample.inputs, blanks), self.expected)

    def _compare(self, outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
        for actual, right in zip(outputs, expected, strict=True):
            expect_equal("the shape", actual.shape, "the reference", right.shape)
            usual = TOLERANCES.get(actual.dtype.name)
            expect_close(
                actual, right, usual and (usual if self.tolerance is None else self.tolerance)
            )

    def _unless_refused(self, run: Run, sample: Sample) -> list[np.ndarray] | None:
        """The outputs; None if the op raised an error of its own."""
        try:
            return run(sample.inputs)
        except Exception as error:
            if f"{self.op.label_for(sample.attributes)}: " in summary(error):
                return None
            raise

    def _answers(self, run: Run, sample: Sample, expected: Sequence[np.ndarray] | None) -> bool:
        """Whether both the op and the reference give a result, which must then be the same."""
        outputs = self._unless_refused(run, sample)
        if outputs is None or expected is None:
            return False
        self._compare(outputs, expected)
        return True


def _emptied(sample: Sample) -> Iterator[Sample]:
    """`sample` with each axis of its first input cut to nothing, in all inputs that share it."""
    shape = sample.inputs[0].shape

    def cut(array: Any, axis: Any) -> Any:
        is_vector = np.ndim(array) == 1 < len(shape) and array.dtype.kind == "i"
        if axis == 0 and is_vector and [*array[:1], *array[-1:]] == [0, shape[0]]:
            return 0 * array  # offsets into the rows
        same_batch = axis == 0 and np.ndim(array) == len(shape) > 1 and len(array) == shape[0]
        return array.take([], axis) if same_batch or np.shape(array) == shape else array

    for axis in np.flatnonzero(shape):
        yield Sample(
            sample.reference, *(cut(x, axis) for x in sample.arguments), **sample.attributes
        )


def _blank(shape: Sequence[int], dtype: str, byte: int) -> np.ndarray:
    """An output whose every byte is a sentinel."""
    kind = numpy_dtype(dtype)
    pattern = np.full(kind.itemsize, byte % 2 if dtype == "bool" else byte, "uint8")
    return np.full(shape, pattern.view(kind)[0], kind)


def _shape_tensor(shape: Sequence[int]) -> np.ndarray:
    """A shape as the VM passes it: that of a scalar is a scalar."""
    return np.array(shape or 0, "int64")


def _same_attribute(loaded: Any, given: Any) -> bool:
    if isinstance(given, list | tuple):
        return len(loaded) == len(given) and all(map(_same_attribute, loaded, given))
    return bool(loaded == given or (loaded != loaded and given != given))


def _raise(error: Exception, *_: object) -> Any:
    raise error
