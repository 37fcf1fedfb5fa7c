"""`compile`."""

import contextlib
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from relay_ops.graph.rewriting import Graph
from relay_ops.infer_shape import Type
from relay_ops.lowering.preparing import obstacle
from relay_ops.rewrite import pipeline
from topi_ext.compat import HAS_RELAY
from topi_ext.conv.methods import Allowed

from .. import cores, forks
from ..console import Progress, is_watched
from ..files import PathLike
from ..installed import installed_ir
from ..logs.applying import apply_log
from ..pipeline import optimize
from ..serving import signature
from ..serving.copies import Copy
from ..serving.library import Build, LibraryFile
from ..serving.model import Model
from ..serving.runner import Runner
from ..serving.signature import Spec
from ..toolchain import cross, targets
from . import options
from .assembling import build_graph, spec_of
from .dump import Dump
from .interrupts import interruptible
from .native import modules
from .sources import Source, open_source

#: Tuning logs and the handling of type errors are global in TVM.
building = forks.Lock()


@interruptible
def compile(
    source: Any,
    target: Any = None,
    *,
    shapes: Mapping[str, Any] | None = None,
    example: Any = None,
    log: PathLike | None = None,
    winograd: bool = True,
    threads: int | None = None,
    state: Mapping[str, str] | None = None,
    slices: Mapping[str, Any] | None = None,
    precision: str = "float32",
) -> Model:
    """Compile a model, to call it or to save it. On a terminal it shows its progress.

    Parameters
    ----------
    source : The path of an ONNX or Paddle model; an `onnx.ModelProto`; a Relay or Relax module, or
        a pair of one and its weights; a `torch.export` program, a traced module or an `nn.Module`.
    target : A TVM target. By default this CPU, with all its vector extensions.
    shapes : By name, the shape of an input or the extent of a named dimension. In a shape, None or
        a name leaves an axis dynamic, and makes that of an `nn.Module` so.
    example : The inputs to export an `nn.Module` with: a tuple, or a dict by argument.
    log : A tuning log to apply.
    winograd : Let convolutions use Winograd's method where it is faster.
    precision : ``"bfloat16"`` lets products and convolutions round their operands on a CPU. Their
        sums stay float32.
    threads : How many share a call. By default ``TVM_NUM_THREADS``, or else one for each physical
        core that the process may use.
    state : By input, the output that it takes from the call before, in `Model.context`. By default
        ``past_key_values.X`` takes ``present.X``.
    slices : By output, the part that is wanted, such as ``np.s_[:, -1:]``. Work that feeds only the
        rest is dropped.
    """
    cores.thread_count(threads)
    allowed, progress = Allowed(winograd, precision), Progress(quiet=not is_watched())
    target, shapes = targets.resolve(target), dict(shapes or {})
    with building:
        with tuning_log(log) as records:
            with progress.step("Importing"):
                model = open_source(source, example, shapes)
                inputs = fixed_inputs(model.inputs, shapes)
                imported = model.convert(inputs)
            built = build_model(
                model, inputs, imported, target, allowed, progress, state=state, slices=slices
            )
    if records:
        built.manifest.applied_records = records.applied
        progress.note(str(records))
    with progress.step("Linking"):
        return Model(runner_of(built), threads)


def runner_of(built: Build) -> Runner:
    """Link and load. Without a linker it runs from memory, and `save` will say what is missing."""
    library = LibraryFile(Copy(built.save)) if cross.can_link(built.target) else built
    return Runner(library).prepare_if_local()


def fixed_inputs(inputs: Sequence[Spec], shapes: Mapping[str, Any]) -> list[Spec]:
    """`inputs`, with the `shapes` of `compile`."""
    extents = {k: int(v) for k, v in shapes.items() if isinstance(v, numbers.Integral)}
    whole = {name: shape for name, shape in shapes.items() if name not in extents}
    signature.expect_inputs("shapes", whole, inputs)
    signature.expect_dimensions("shapes", extents, inputs)
    return signature.fix(inputs, whole, extents)


def tuning_log(path: PathLike | None) -> contextlib.AbstractContextManager[Any]:
    """A block in which builds use the records of a log, if there is one; see `apply_log`."""
    if path is None:
        return contextlib.nullcontext()
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no tuning log at {path}")
    return apply_log(path)


def build_model(
    source: Source,
    inputs: Sequence[Spec],
    imported: Any,
    target: Any,
    allowed: Allowed,
    progress: Progress,
    dump: Dump | None = None,
    state: Mapping[str, str] | None = None,
    slices: Mapping[str, Any] | None = None,
) -> Build:
    """Run the pipeline on `imported`, which is `source` with the shapes of `inputs`, and build."""
    dump = dump or Dump()
    with progress.step("Building"):
        graph = (
            modules.graph_of(imported) if HAS_RELAY and modules.is_module(imported) else imported
        )
        outputs = options.take_slices(graph, slices, source.outputs) if slices else source.outputs
        if not isinstance(graph, Graph):
            built = build(optimize(imported, target, **vars(allowed)), target, progress)
        else:
            dump.graph("imported", graph)
            with target:
                pipeline.run(graph, pipeline.steps_for(target, allowed, own_host=True), dump.graph)
            tensors = (x.type for x in graph.results if isinstance(x.type, Type))
            results = [spec_of(f"output_{at}", each) for at, each in enumerate(tensors)]
            states = options.state_pairs(state, inputs, signature.named_outputs(outputs, results))
            built = build(graph, target, progress, dump, states)
    for own, declared in zip(built.manifest.inputs, inputs, strict=False):
        pairs = zip(own.shape, declared.shape, strict=True)
        built.manifest.ties[declared.name] = [
            a if isinstance(a, str) and a else b for a, b in pairs
        ]
    built.manifest.inputs, built.manifest.precision = list(inputs), allowed.precision
    built.manifest.outputs = signature.named_outputs(outputs, built.manifest.outputs)
    built.manifest.state = options.described_state(state, inputs, built.manifest.outputs)
    return built


def build(
    model: Any,
    target: Any,
    progress: Progress | None = None,
    dump: Dump | None = None,
    pairs: Sequence[tuple[int, int]] = (),
) -> Build:
    """Build a graph or a module as it is. TVM's own build takes what our kernels do not cover."""
    progress = progress or Progress()
    if isinstance(model, Graph) and _is_covered(model, target):
        built = build_graph(model, target, progress, dump or Dump(), pairs)
    else:
        mod = modules.module_of(model) if isinstance(model, Graph) else model
        module, manifest = modules.build(mod, target, progress)
        built = Build(module, target, manifest)
    manifest, kind = built.manifest, str(target.kind.name)
    manifest.target, manifest.instruction_sets = str(target), targets.instruction_sets(target)
    manifest.device = {"llvm": "cpu", "c": "cpu", "nvptx": "cuda"}.get(kind, kind)
    manifest.ir = str(installed_ir())
    return built


def _is_covered(graph: Graph, target: Any) -> bool:
    if HAS_RELAY and not any(pipeline.takes_layers(target, kind) for kind in ("llvm", "cuda")):
        return False
    return obstacle(graph) is None
