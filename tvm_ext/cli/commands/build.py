"""``tvm-ext build``: a library for any target, which a plain TVM runtime loads."""

import argparse
import pathlib

from topi_ext.compat import HAS_RELAY

from ...build.compiling import build_model, tuning_log
from ...build.dump import Dump
from ...build.interrupts import interruptible
from ...console import Progress, show
from ...serving.library import expect_library_name
from ...toolchain import compiler, cross, targets
from ..model import allowed_by, log_summary, open_model

_PLAIN_LOADERS = {
    "graph": "from tvm.contrib.graph_executor import GraphModule; "
    'model = GraphModule({}["default"](tvm.cpu()))',
    "vm": "model = tvm.runtime.vm.VirtualMachine({}, tvm.cpu())",
    "relax_vm": f"from tvm.runtime.{'relax_vm' if HAS_RELAY else 'vm'} import VirtualMachine; "
    "model = VirtualMachine({}, tvm.cpu())",
}


@interruptible
def execute(options: argparse.Namespace) -> None:
    """Import, build and link."""
    progress = Progress(options.quiet)
    stem = options.model.absolute().stem if options.model else "demo"
    path = options.output or pathlib.Path(f"{stem}.so")
    source, fixed = open_model(options, writes=[path], reads=[options.log])
    expect_library_name(path)
    target = targets.resolve(options.target)
    compiler.find_compiler(cross.triple_of(target))  # a missing one should not wait for the build
    with tuning_log(options.log) as records:
        with progress.step(f"Importing {source.name}"):
            graph = source.convert(fixed)
        built = build_model(
            source, fixed, graph, target, allowed_by(options), progress, Dump(options.dump)
        )
    manifest = built.manifest
    manifest.applied_records = records and records.applied
    with progress.step("Linking"):
        built.save(path)
    name = repr(str(path.absolute()))
    lines = [f"Wrote {path} for {target}", f"Load it with: model = tvm_ext.load({name})"]
    # Plain TVM goes by the suffix as it is written, and the default wheel has no CUDA.
    if manifest.device == "cpu" and path.suffix.islower():
        loader = _PLAIN_LOADERS[manifest.executor].format(f"tvm.runtime.load_module({name})")
        lines.append(f"or, without the plugin: {loader}")
    result = {"library": str(path), "target": str(target), "executor": manifest.executor}
    text = "\n".join([str(records)] * bool(records) + lines)
    show(result | {"log": log_summary(records)}, text, options.json)
