"""Writes release-0.1.0.json. Run it on that release alone: users keep what they saved, too."""

import inspect
import json
import pathlib
import sys
import tempfile
from importlib import import_module

import tvm
from tvm import relay

import relay_ops as ops
import tvm_ext

MODULES = """
    relay_ops relay_ops.infer_shape relay_ops.op relay_ops.ragged topi_ext
    topi_ext.scalar topi_ext.vectors tvm_ext tvm_ext.cli tvm_ext.doctor
    tvm_ext.importers.onnx tvm_ext.testing tvm_ext.testing.cuda_emulator tvm_ext.testing.qemu
    tvm_ext.testing.samples tvm_ext.toolchain.cross tvm_ext.tuning
"""


def parameters(value):
    """Each parameter as its name, with * in front if it is a keyword and = behind if optional."""
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    fixed = [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return [
        "*" * (p.kind is p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty) for p in fixed
    ]


def names(module):
    own = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
    public = getattr(module, "__all__", [name for name in own if name[0] != "_"])
    return {name: " ".join(parameters(getattr(module, name))) for name in public}


def main(path):
    x = relay.var("x", shape=(1, 8, 12, 12))
    offsets = relay.var("offsets", shape=(4,), dtype="int64")
    outputs = [
        ops.max_pool(x, 3, 2, 1, ceil_mode=True),
        ops.adaptive_avg_pool(x, 4),
        ops.slice(x, 7, 1, -2, 1),
        ops.split(x, [3, 5], 1)[1],
        ops.sequence_pool(relay.reshape(x, (8, -1)), offsets, "max", pad_value=-1.5),
    ]
    mod = tvm.IRModule.from_expr(relay.Function([x, offsets], relay.Tuple(outputs)))
    with tempfile.TemporaryDirectory() as folder:
        log = pathlib.Path(folder, "log")
        tvm_ext.tune(mod, "llvm", log=log, trials=2, budget_seconds=600, progress=False)
        saved = {
            "names": {module: names(import_module(module)) for module in MODULES.split()},
            "module": json.dumps(json.loads(tvm.ir.save_json(mod))),
            "text": mod.astext(),
            "log": log.read_text(),
        }
    pathlib.Path(path).write_text(json.dumps(saved, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
