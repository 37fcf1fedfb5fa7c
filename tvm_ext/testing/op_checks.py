"""`opcheck`: the checks that every operator must pass."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from relay_ops import kernel
from relay_ops.op import Op

from .bench import open_bench
from .sample import Sample
from .subject import Run, Subject
from .verdicts import summary, users_line

__all__ = ["CHECKS", "OpCheckError", "opcheck"]

#: The names of the checks, in the order in which they run.
CHECKS = (
    "types",
    "bounds",
    "sentinel",
    "values",
    "epilogue",
    "dynamic",
    "empty",
    "knobs",
    "serialization",
    "refusal",
)


class OpCheckError(AssertionError):
    """An op failed `opcheck`. `failures` lists what went wrong, by the name of the check."""

    def __init__(self, subject: str, failures: Mapping[str, Sequence[str]]) -> None:
        lines = [f"  [{check}] {each}" for check, found in failures.items() for each in found]
        super().__init__("\n".join([f"{subject} fails {', '.join(failures)}", *lines]))
        self.failures = failures


def opcheck(
    op: Op,
    samples: Sample | Iterable[Sample],
    target: Any = "llvm",
    *,
    checks: Collection[str] = CHECKS,
    tolerance: float | None = None,
) -> dict[str, int]:
    """Check `op` on `samples`, and raise `OpCheckError` with everything that is wrong.

    Parameters
    ----------
    op : What `relay_ops.define_op` returned.
    samples : Its arguments, each with a reference.
    target : An ``llvm`` or ``cuda`` target. Another architecture runs under qemu, and CUDA on the
        CPU emulator.
    checks : Which of `CHECKS` to run.
    tolerance : The relative and absolute error allowed in floats; by default it suits the dtype.

    Returns
    -------
    How many cases each check passed. It has none if it does not apply, as to an op with no knobs.
    """
    if not isinstance(op, Op):
        raise TypeError(f"opcheck: op must come from relay_ops.define_op, not be {op!r:.60}")
    kernel.implementation_of(op)
    samples = [samples] if isinstance(samples, Sample) else list(samples)
    if unknown := sorted(set(checks) - set(CHECKS)):
        raise ValueError(f"opcheck: checks {unknown} are none of {CHECKS}")
    if not samples:
        raise ValueError("opcheck: there are no samples")
    for sample in samples:
        if not isinstance(sample, Sample) or not _fits(op, sample):
            raise TypeError(f"opcheck: {sample!r:.200} is no Sample of the inputs {op.inputs}")
    passed = {check: 0 for check in CHECKS if check in checks}
    failures: dict[str, list[str]] = {}
    with open_bench(target) as bench:
        runs: dict[str, Run] = {}
        subjects = [Subject(op, sample, bench, tolerance, runs) for sample in samples]
        # Lowering everything before running anything lets all the kernels share one build.
        plans = [(each, [*each.trials(passed)]) for each in subjects]
        for subject, trials in plans:
            for check, variant, trial in trials:
                try:
                    passed[check] += trial() is not False
                except Exception as error:
                    if line := users_line(op, error):
                        mistake = {
                            "lowering": [f"{subject.sample}{variant}: {summary(error)}{line}"]
                        }
                        raise OpCheckError(f"{op.name} on {target}", mistake) from error
                    failure = f"{subject.sample}{variant}: {summary(error)}"
                    failures.setdefault(check, []).append(failure)
                    if check in ("types", "bounds"):  # its kernel is not safe to run unguarded
                        break
    if failures:
        raise OpCheckError(f"{op.name} on {target}", failures)
    if passed.get("empty") == 0 and any(t[0] == "empty" for _, trials in plans for t in trials):
        message = f"{op.name} has not passed `empty`: it or its reference refuses each empty input"
        warnings.warn(message, stacklevel=2)
    return passed


def _fits(op: Op, sample: Sample) -> bool:
    needed = len(op.inputs) - len(op.optional) - op.variadic
    return len(sample.inputs) >= needed and (op.variadic or len(sample.arguments) <= len(op.inputs))
