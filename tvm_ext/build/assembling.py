"""`build_graph`: a graph that the pipeline has finished becomes a library."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from relay_ops.graph.rewriting import Graph
from relay_ops.lowering.preparing import compute_empty_constants, prepare
from relay_ops.rewrite import outputs, pipeline, state
from topi_ext import compat
from topi_ext.compat import HAS_RELAY, Target
from topi_ext.scalar import known

from ..console import Progress
from ..serving.library import Build
from ..serving.manifest import Manifest, Step
from ..serving.signature import Spec
from ..toolchain import cross
from . import graph_json, instructions, linking, objects, storage
from .bytecode import Bytecode
from .dump import Dump
from .kernels import Kernel, Kernels
from .program import Program


def spec_of(name: str, found: Any) -> Spec:
    """The type of a node as a model shows it: an extent that is a named symbol has that name."""
    shape = [n if known(n) else n.atom and n.atom.name for n in found.shape]
    return Spec(name, found.dtype, shape)


def build_graph(
    graph: Graph,
    target: Target,
    progress: Progress,
    dump: Dump,
    pairs: Sequence[tuple[int, int]] = (),
) -> Build:
    """Fuse `graph`, and compile its kernels and a host program.

    For a CPU each kernel is an object in the cache. Where those cannot be linked, and for a GPU,
    all are one module in memory. `pairs` has the input and the result of each state.
    """
    linked = target.kind.name == "llvm" and cross.can_link(target)
    program = Program(Kernels(target), linked)
    pipeline.run(graph, [prepare] if linked else [prepare, compute_empty_constants], dump.graph)
    with graph.scope():
        graph.fills_buffers = static = HAS_RELAY and graph_json.is_static(graph)
        outputs.separate_outputs(graph)
        inputs = [spec_of(each.attributes["name"], each.type) for each in graph.inputs]
        results = [spec_of(f"output_{at}", each.type) for at, each in enumerate(graph.results)]
        manifest = Manifest("graph" if static else "relax_vm", inputs, results)
        host: Callable[..., Any]
        if static:
            host = graph_json.GraphJson(graph, program).module
        else:
            functions = [Bytecode(graph, program).code]
            manifest.fresh_outputs = storage.fresh_results(graph)
            manifest.any_alignment = program.takes_any_alignment
            if pairs:
                functions.append(_step(graph, pairs, program, manifest, dump))
            host = functools.partial(instructions.executable, functions)
        kernels = program.kernels.all()
        dump.kernels(kernels, target)
        if linked:
            built = _linkable(host(linking.stand_in()), program, manifest, progress)
        else:
            built = Build(host(*_in_memory(kernels, target)), target, manifest)
    manifest.kernels = program.infos
    manifest.methods = {each.symbol: each.methods or ["default"] for each in kernels}
    return built


def _step(
    graph: Graph, pairs: Sequence[tuple[int, int]], program: Program, manifest: Manifest, dump: Dump
) -> instructions.Instructions:
    """The function of a context, on the same weights and kernels. A profile is that of main."""
    held = state.hold(graph, pairs)
    prepare(graph)
    dump.graph("hold_state", graph)
    manifest.step = Step(list(map(list, held)), storage.fresh_results(graph)[len(held) :])
    return Bytecode(graph, dataclasses.replace(program, infos={}), "step", len(held)).code


def _linkable(host: Any, program: Program, manifest: Manifest, progress: Progress) -> Build:
    target, folder = program.kernels.target, tempfile.TemporaryDirectory(prefix="tvm-ext-")
    path = Path(folder.name)
    try:
        with objects.compiling(program.kernels.all(), target, path, progress) as paths:
            linking.write_weights(program.weights, path)
    except BaseException:
        folder.cleanup()
        raise

    def link(output: Path, _owner: Any = folder) -> None:
        linking.link(host, paths, path, target, output)

    return Build(None, target, manifest, link)


def _in_memory(kernels: list[Kernel], target: Target) -> list[Any]:
    modules = []
    for on_host in (False, True):
        functions = {each.symbol: each.function() for each in kernels if each.on_host == on_host}
        if functions:
            modules.append(compat.build(functions, cross.host_of(target) if on_host else target))
    return modules or [
        compat.build({"nothing": compat.prim_func([], compat.sequence([]))}, cross.host_of(target))
    ]
