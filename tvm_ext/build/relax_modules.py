"""A Relax module as a source, and Relax's own build for what our kernels do not cover."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import tvm
from tvm import relax

from relay_ops.hosts.relax import translate
from relay_ops.hosts.relax.kernel import DESCRIPTION
from relay_ops.hosts.relax.types import from_relax, has_shape
from relay_ops.op import registered_ops
from topi_ext.scalar import known

from ..console import Progress
from ..serving.manifest import KernelInfo, Manifest, Product
from ..serving.signature import Spec


def is_module(source: Any) -> bool:
    """Whether `from_module` takes it."""
    return isinstance(source, tvm.IRModule | relax.Function)


def from_module(source: Any, params: Mapping[str, Any]) -> tvm.IRModule:
    """A module whose main has the weights as constants, also those in its attribute "params"."""
    if isinstance(source, relax.Function):
        source = tvm.IRModule({"main": source.with_attr("global_symbol", "main")})
    if "main" not in (each.name_hint for each in source.get_global_vars()):
        raise ValueError("the module has no function main")
    mod, attached = relax.frontend.detach_params(source)
    values = list(params.get("main", ()) if isinstance(params.get("main"), list) else ())
    if values := values or attached.get("main"):  # they belong to the last parameters
        params = dict(zip(list(mod["main"].params)[-len(values) :], values, strict=True))
    return relax.transform.BindParams("main", dict(params))(mod) if params else mod


def with_shapes(mod: tvm.IRModule, inputs: Sequence[Spec]) -> tvm.IRModule:
    """`mod` with the shapes of `inputs`. An extent without a name is only checked in each call."""
    extents = {
        old: new
        for declared, fixed in zip(inputs_of(mod), inputs, strict=True)
        for old, new in zip(declared.shape, fixed.shape, strict=True)
        if isinstance(old, str) and isinstance(new, int)
    }
    return relax.transform.BindSymbolicVars(extents, "main")(mod)


module_of = translate.module_of


def inputs_of(mod: tvm.IRModule) -> list[Spec]:
    """The parameters of main."""
    inputs = [_spec(each.name, each.ty) for each in mod["main"].params]
    for each in inputs:
        if each.shape is None:
            raise TypeError(f"input {each.name} is not a tensor of known rank and dtype")
    return inputs


def _spec(name: str, found: Any) -> Spec:
    tensor = from_relax(found)
    if tensor is None:
        return Spec(str(name))

    def extent(size: Any) -> Any:
        if known(size):
            return size
        return str(size.name) if has_shape(found) and tvm.ir.is_prim_var(size) else None

    return Spec(str(name), tensor.dtype, list(map(extent, tensor.shape)))


def _leaves(found: Any) -> list[Any]:
    if isinstance(found, relax.TupleType):
        return [leaf for field in found.fields for leaf in _leaves(field)]
    return [found]


def build(mod: tvm.IRModule, target: Any, progress: Progress) -> tuple[Any, Manifest]:
    """The runtime module. The pipeline is not run."""
    outputs = [_spec(f"output_{i}", each) for i, each in enumerate(_leaves(mod["main"].ret_ty))]
    manifest = Manifest("relax_vm", inputs_of(mod), outputs)
    for symbol, function in mod.functions_items():
        if DESCRIPTION in function.attrs:
            use, methods = json.loads(str(function.attrs[DESCRIPTION]))
            name, pairs, count = json.loads(use)
            counted = "flops" in registered_ops()[name].hooks
            product = Product(name, pairs, list(range(count))) if counted else None
            manifest.kernels[str(symbol.name_hint)] = KernelInfo([name], [], product)
            manifest.methods[str(symbol.name_hint)] = methods
    executable = tvm.compile(mod, target, relax_pipeline=relax.get_default_pipeline(target))
    return executable.mod, manifest
