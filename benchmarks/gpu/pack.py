"""Pack the GPU checks and the benchmark into one file: python -m benchmarks.gpu.pack BUNDLE.zip"""

import argparse
import contextlib
import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm.target import Target

from topi_ext.compat import PrimFunc
from tvm_ext.testing import cuda_emulator
from tvm_ext.toolchain import cuda

from .. import workloads
from ..workloads import RAGGED, Workload
from . import kernels
from .cases import CASES, Case
from .layers import LAYERS, Layer
from .models import NAMES, Model
from .runtime import digest

#: What runs on the GPU machine, relative to the benchmarks package.
_SOURCES = (
    *("__init__.py", "engines.py", "networks.py", "timing.py", "workloads.py"),
    *(f"gpu/{name}.py" for name in ("__init__", "layers", "run", "runtime", "tasks")),
)
_MAIN = "import sys\n\nfrom benchmarks.gpu.run import main\n\nsys.exit(main())\n"


def pack(
    bundle: Path,
    cases: Mapping[str, Case],
    timed: Sequence[Workload],
    batches: Sequence[int] = (1, 64),
    arch: str = "sm_90",
    emulate: bool = False,
    sanitizer: Path | None = None,
    models: Mapping[str, Model] = {},
    layers: Sequence[Layer] = (),
) -> None:
    """Write `bundle`. With `emulate` it is a rehearsal, which runs on this machine's CPU."""
    target = Target(f"cuda -arch={arch}", host="llvm")
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, lowered = Path(name), dict[str, PrimFunc]()
        compiled = stack.enter_context(_emulating()) if emulate else {}
        manifest: dict[str, Any] = {
            "checks": _checks(cases, target, lowered, folder),
            "workloads": _workloads(timed, batches, target, lowered),
            "models": [_model(*each, target, folder) for each in models.items()],
            "layers": [each | {"kernel": f"layer_{at}"} for at, each in enumerate(layers)],
        }
        lowered |= {x["kernel"]: kernels.lower_layer(x, target) for x in manifest["layers"]}
        if lowered:
            kernels.build(lowered, target).export_library(str(folder / "kernels.so"))
        shutil.copy(Path(tvm.__file__).with_name("libtvm_runtime.so"), folder)
        if emulate:
            manifest["emulator"] = [str(cuda_emulator.library_path()), compiled]
        else:
            shutil.copy(cuda.runtime_path(), folder / "cuda_runtime.so")
        if sanitizer:
            shutil.copytree(sanitizer, folder / "sanitizer")
        (folder / "manifest.json").write_text(json.dumps(manifest))
        with zipfile.ZipFile(bundle, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("__main__.py", _MAIN)
            for source in _SOURCES:
                archive.write(Path(workloads.__file__).parent / source, f"benchmarks/{source}")
            for path in sorted(folder.rglob("*")):
                archive.write(path, path.relative_to(folder))


@contextlib.contextmanager
def _emulating() -> Iterator[dict[str, str]]:
    """Build for the emulator; yields the library that it has made of each source."""
    name, libraries = "tvm_ext.emulator.compile", {}
    with cuda_emulator.emulated_cuda():
        compile_kernels = tvm.get_global_func(name)

        def record(table: str, source: str) -> str:
            libraries[digest(source.encode())] = path = str(compile_kernels(table, source))
            return path

        tvm.register_func(name, record, override=True)
        try:
            yield libraries
        finally:
            tvm.register_func(name, compile_kernels, override=True)


def _checks(
    cases: Mapping[str, Case], target: Target, lowered: dict[str, PrimFunc], folder: Path
) -> list[Any]:
    """Lower each case, and save its arrays. NumPy has no bfloat16, so that goes as bits."""
    checks, saved = [], {}
    for name, case in cases.items():
        lowered[name], inputs, outputs = case.prepare(target)
        arrays = [*inputs, *outputs]
        for at, array in enumerate(arrays):
            saved[f"{name}.{at}"] = array.view("uint16") if array.dtype == "bfloat16" else array
        dtypes = [array.dtype.name for array in arrays]
        checks.append(
            {"name": name, "dtypes": dtypes, "inputs": len(inputs)}
            | {"tolerance": case.tolerance, "error": case.error}
        )
    np.savez(folder / "checks.npz", **saved)
    return checks


def _workloads(
    timed: Sequence[Workload], batches: Sequence[int], target: Target, lowered: dict[str, PrimFunc]
) -> list[Any]:
    """Lower each workload at each batch. Stock TVM has no ragged ops."""
    entries = []
    for batch in batches:
        for workload in (kernels.batched(each, batch) for each in timed):
            names = {}
            for engine in ("plugin",) if workload["op"] in RAGGED else ("plugin", "stock"):
                names[engine] = re.sub(r"\W", "_", f"{engine}_{workload['name']}_{batch}")
                lowered[names[engine]] = kernels.lower(workload, target, engine == "plugin")
            entries.append(workload | {"batch": batch, "kernels": names})
    return entries


def _model(name: str, model: Model, target: Target, folder: Path) -> str:
    """Build a model, and save its arrays."""
    model.export(target, folder / f"{name}.so")
    np.savez(folder / f"{name}.npz", model.right, **model.feeds)  # type: ignore[arg-type]
    return name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="the zip file to write")
    parser.add_argument("--arch", default="sm_90", help="the GPU's architecture (default: sm_90)")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64])
    parser.add_argument("--only", default="", help="a pattern for the names of what is packed")
    parser.add_argument("--sanitizer", type=Path, help="a compute-sanitizer folder to take along")
    parser.add_argument("--emulate", action="store_true", help="rehearse on this machine's CPU")
    options = parser.parse_args()
    if options.sanitizer and not (options.sanitizer / "compute-sanitizer").is_file():
        parser.error(f"{options.sanitizer} holds no compute-sanitizer")
    cases = {name: case for name, case in CASES.items() if re.search(options.only, name)}
    timed = [each for each in workloads.standard() if re.search(options.only, each["name"])]
    names = [name for name in NAMES if re.search(options.only, name)]
    layers = [each for each in LAYERS if re.search(options.only, each["name"])]
    if not (cases or timed or names or layers):
        parser.error(f"nothing matches {options.only!r}")
    options.bundle.parent.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("TOPHUB_LOCATION", "NONE")
    pack(
        *(options.bundle, cases, timed, options.batches),
        *(options.arch, options.emulate, options.sanitizer),
        {name: Model.of(name) for name in names},
        layers,
    )
    print(f"{options.bundle}: {options.bundle.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
