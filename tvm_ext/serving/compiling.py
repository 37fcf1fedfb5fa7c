"""`compile`."""

import contextlib
import numbers
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import environment
from ..console import Progress
from ..files import PathLike
from ..pipeline import optimize
from ..toolchain import ToolchainError, compiler, cross, targets
from . import backend, signature
from .library import Build, LibraryFile
from .model import Model
from .runner import Runner
from .signature import Spec
from .sources import Source, open_source

#: Tuning logs and the handling of type errors are global in TVM.
_building = threading.RLock()


def compile(
    source: Any,
    target: Any = None,
    *,
    shapes: Mapping[str, Any] | None = None,
    example: Any = None,
    log: PathLike | None = None,
    winograd: bool = True,
) -> Model:
    """Compile a model, to call it or to save it. On a terminal it shows its progress.

    Parameters
    ----------
    source : The path of an ONNX or Paddle model; an `onnx.ModelProto`; a Relay or Relax module, or
        a pair of one and its weights; a `torch.export` program, a traced module or an `nn.Module`.
    target : A TVM target. By default this CPU, with all its vector extensions.
    shapes : By name, the shape of an input or the extent of a named dimension. In a shape, None or
        a name leaves an axis dynamic, and makes that of an `nn.Module` so.
    example : The inputs to export an `nn.Module` with, as a tuple.
    log : A tuning log to apply.
    winograd : Let 3×3 convolutions use Winograd's method where it is faster.
    """
    progress = Progress(quiet=not (sys.stderr and sys.stderr.isatty()))
    target, shapes = targets.resolve(target), dict(shapes or {})
    with _building:
        with tuning_log(log) as records:
            with progress.step("Importing"):
                model = open_source(source, example, shapes)
                inputs = _fixed(model.inputs, shapes)
                mod = model.convert(inputs)
            built = build_model(model, inputs, mod, target, winograd, progress)
    if records:
        built.manifest.applied_records = records.applied
        progress.note(str(records))
    try:
        compiler.find_compiler(cross.triple_of(target))
    except ToolchainError:  # it can still run from memory, and `save` will say what is missing
        return Model(Runner(built))
    # Linking now has LLVM make the machine code once, for calls and for `save` alike.
    with progress.step("Linking"):
        runner = Runner(LibraryFile(built))
        if not runner.fault():  # one for another machine can only be saved
            runner.prepare()
    return Model(runner)


def _fixed(inputs: Sequence[Spec], shapes: Mapping[str, Any]) -> list[Spec]:
    extents = {k: int(v) for k, v in shapes.items() if isinstance(v, numbers.Integral)}
    whole = {name: shape for name, shape in shapes.items() if name not in extents}
    signature.expect_inputs("shapes", whole, inputs)
    signature.expect_dimensions("shapes", extents, inputs)
    return signature.fix(inputs, whole, extents)


def tuning_log(path: PathLike | None) -> contextlib.AbstractContextManager[Any]:
    """A block in which builds use the records of a log, if there is one; see `apply_log`."""
    if path is None:
        return contextlib.nullcontext()
    environment.require("Relay", "a tuning log")
    from ..tuning import apply_log

    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no tuning log at {path}")
    return apply_log(path)


def build_model(
    source: Source,
    inputs: Sequence[Spec],
    mod: Any,
    target: Any,
    winograd: bool,
    progress: Progress,
) -> Build:
    """Run the pipeline on `mod`, which is `source` with the shapes of `inputs`, and build it."""
    with progress.step("Building"):
        built = build_module(optimize(mod, target, winograd=winograd), target, inputs, progress)
    built.manifest.outputs = signature.named_outputs(source.outputs, built.manifest.outputs)
    return built


def build_module(
    mod: Any, target: Any, inputs: Sequence[Spec] | None = None, progress: Progress | None = None
) -> Build:
    """Build `mod` as it is. `inputs` gives the names that an importer has lost."""
    module, manifest = backend.part("build").build(mod, target, progress or Progress())
    manifest.inputs = manifest.inputs if inputs is None else list(inputs)
    manifest.target, manifest.instruction_sets = str(target), targets.instruction_sets(target)
    manifest.device = {"llvm": "cpu", "c": "cpu", "nvptx": "cuda"}.get(
        str(target.kind.name), str(target.kind.name)
    )
    return Build(module, target, manifest)
