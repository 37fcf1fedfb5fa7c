"""A Relay module as a source, and Relay's own build for what our kernels do not cover."""

from collections.abc import Mapping, Sequence
from typing import Any

import tvm
from tvm import relay
from tvm.relay.build_module import bind_params_by_name

import topi_ext
from relay_ops.graph.builder import building
from relay_ops.graph.rewriting import Graph
from relay_ops.host import Expr
from relay_ops.hosts.relay import reading, writing
from relay_ops.hosts.relay.dimensions import with_checked_dimensions
from relay_ops.hosts.relay.expressions import nodes_of
from relay_ops.hosts.relay.types import from_relay
from relay_ops.rewrite import pipeline
from relay_ops.rewrite.outputs import separate_outputs
from relay_ops.workarounds.diagnostics import quietly
from relay_ops.workarounds.repeated_folding import reusing_kernels
from relay_ops.workarounds.simplifier import protect
from relay_ops.workarounds.tophub import without_downloads
from topi_ext.scalar import known

from ..console import Progress
from ..serving.manifest import Manifest
from ..serving.signature import Spec
from .relay_watcher import Watcher


def is_module(source: Any) -> bool:
    """Whether `from_module` takes it."""
    return isinstance(source, tvm.IRModule | relay.Expr)


def from_module(source: Any, params: Mapping[str, Any]) -> tvm.IRModule:
    """A typed module whose main has the weights as constants."""
    mod = source if isinstance(source, tvm.IRModule) else tvm.IRModule.from_expr(source)
    if not isinstance(dict(map(_named, mod.functions.items())).get("main"), relay.Function):
        raise ValueError("the module has no Relay function main; a Relax one needs TVM 0.27")
    with quietly():
        mod = relay.transform.InferType()(mod)
        if params:
            mod["main"] = bind_params_by_name(mod["main"], params)
        return relay.transform.InferType()(mod)


def _named(item: tuple[Any, Any]) -> tuple[str, Any]:
    return item[0].name_hint, item[1]


def with_shapes(mod: tvm.IRModule, inputs: Sequence[Spec]) -> tvm.IRModule:
    """`mod` with the shapes of `inputs`."""
    main = mod["main"]
    variables = [
        relay.var(
            each.name,
            shape=[e if isinstance(e, int) else relay.Any() for e in each.shape],
            dtype=each.dtype.name,
        )
        for each in inputs
    ]
    body = relay.bind(main.body, dict(zip(main.params, variables, strict=True)))
    functions = dict(mod.functions.items()) | {
        mod.get_global_var("main"): relay.Function(variables, body, attrs=main.attrs)
    }
    with quietly(), tvm.transform.PassContext(opt_level=3):
        mod = relay.transform.InferType()(tvm.IRModule(functions, mod.type_definitions))
        mod = with_checked_dimensions(mod, {each.name: each.shape for each in inputs})
        return relay.transform.InferType()(relay.transform.DynamicToStatic()(mod))


def graph_of(mod: tvm.IRModule) -> Graph | None:
    """The graph of main, unless it has control flow or calls other functions."""
    with building():
        graph = reading.read(mod["main"])
    return None if any(node.op.startswith("host.") for node in graph.nodes()) else graph


def module_of(graph: Graph) -> tvm.IRModule:
    """A graph as a module, for `build`."""
    graph.fills_buffers = True
    pipeline.run(graph, [separate_outputs, protect])
    with quietly():
        return writing.module_of(graph)


def inputs_of(mod: tvm.IRModule) -> list[Spec]:
    """The parameters of main."""
    inputs = [_spec(each.name_hint, each.checked_type) for each in mod["main"].params]
    for each in inputs:
        if each.shape is None:
            raise TypeError(f"input {each.name} is not a tensor")
    return inputs


def _spec(name: str, found: Any) -> Spec:
    if not isinstance(found, relay.TensorType):
        return Spec(str(name))
    tensor = from_relay(found)
    return Spec(str(name), tensor.dtype, [size if known(size) else None for size in tensor.shape])


def _leaves(found: Any) -> list[Any]:
    if isinstance(found, relay.TupleType):
        return [leaf for field in found.fields for leaf in _leaves(field)]
    return [found]


def build(mod: tvm.IRModule, target: Any, progress: Progress) -> tuple[Any, Manifest]:
    """The runtime module, for the graph executor if that can run it. The pipeline is not run."""
    mod = relay.transform.InferType()(mod)
    main, outer = mod["main"], tvm.transform.PassContext.current()
    needs_vm = any(map(_needs_vm, nodes_of(main)[:-1]))
    with quietly(), without_downloads(), reusing_kernels(), topi_ext.methods() as chosen:
        watcher = Watcher(chosen, progress.status)
        with tvm.transform.PassContext(
            opt_level=3,
            disabled_pass=[*outer.disabled_pass, *_idle_passes(mod)],
            instruments=[*outer.instruments, watcher.instrument()],
            config=dict(outer.config),
        ):
            if needs_vm:
                module = relay.vm.compile(mod, target).mod
            else:
                module = relay.build(mod, target).module
    outputs = [_spec(f"output_{i}", each) for i, each in enumerate(_leaves(main.ret_type))]
    manifest = Manifest("vm" if needs_vm else "graph", inputs_of(mod), outputs)
    manifest.kernels, manifest.methods = watcher.kernels, watcher.methods
    return module, manifest


def _needs_vm(node: Expr) -> bool:
    if isinstance(node, relay.Call | relay.Var):
        return bool(relay.ty.is_dynamic(node.checked_type))
    return isinstance(node, relay.If | relay.Let | relay.Match | relay.GlobalVar)


def _idle_passes(mod: tvm.IRModule) -> list[str]:
    """These passes drop the layers' names from every call, also where they change nothing else."""
    normal = relay.transform.ToBasicBlockNormalForm()(mod)
    same = tvm.ir.structural_equal(relay.transform.InferType()(normal), mod)
    return ["ToBasicBlockNormalForm"] * bool(same) + ["EtaExpand"] * (not mod.type_definitions)
