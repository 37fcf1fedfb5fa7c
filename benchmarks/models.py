"""Time whole models, untuned, beside ONNX Runtime, OpenVINO, PyTorch and stock TVM.

Each engine has a process of its own, and they take turns. Every result is checked against
PyTorch's. A name that ends in ``-int8`` is that network, quantized by ONNX Runtime's tools.
"""

import argparse
import contextlib
import importlib.util
import json
import math
import multiprocessing
import os
import pathlib
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from . import model_engines, timing
from .model_engines import ENGINES, Case

QUANTIZED = ("resnet50-int8", "mobilenet-v2-int8", "encoder-int8")
#: So long, idle threads of the engine before may still spin.
_PAUSE_SECONDS = 0.1

#: In an engine's process: one call of the model.
_run: Callable[[], np.ndarray]


def _prepare(engine: str, case: Case) -> np.ndarray:
    global _run
    _run = ENGINES[engine][0](case)
    return np.array(_run())


def _time() -> float:
    time.sleep(_PAUSE_SECONDS)
    return timing.microseconds(_run, samples=7) / 1e3


def _megabytes_on_runtime(case: Case) -> float:
    """The plugin's peak in a process where TVM loads its runtime library and no compiler."""
    os.environ["TVM_USE_RUNTIME_LIB"] = "1"
    _prepare("plugin", case)
    _time()
    return timing.megabytes("VmHWM")


def _write(case: Case) -> tuple[np.ndarray, float]:
    """Export the model; gives the right result, and its GFLOP with convolutions done directly."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from . import networks

    module, feeds = case.network()
    with (
        FlopCounterMode(display=False) as counter,
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
    ):
        right = module(*map(torch.from_numpy, feeds.values())).numpy()
    if not case.path.exists():
        np.savez(case.path.with_suffix(".npz"), **feeds)
        networks.export(module, feeds, case.path)
        if case.name in QUANTIZED:
            model_engines.quantize(case)
    return right, counter.get_total_flops() / 1e9


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def measure(case: Case, names: list[str], rounds: int) -> dict[str, Any]:
    """The figures of one model. A peer that cannot run it is left out."""
    with _process() as exporter, _process() as builder:
        right, gflop = exporter.submit(_write, case).result()
        seconds = builder.submit(model_engines.build, case).result()
    with contextlib.ExitStack() as stack:
        processes, errors = {name: stack.enter_context(_process()) for name in names}, {}
        for name, process in processes.items():
            started = process.submit(_prepare, name, case)
            if name == "plugin" or not started.exception():
                errors[name] = float(
                    np.linalg.norm(started.result() - right) / np.linalg.norm(right)
                )
        allowed = 1.2 * errors.get("onnxruntime", math.inf) if case.name in QUANTIZED else 1e-4
        allowed = allowed if case.precision == "float32" else math.inf  # the table shows it
        assert errors["plugin"] <= allowed, f"{case.name}: the errors are {errors}"
        times = dict.fromkeys(errors, math.inf)
        for name in [*times] * rounds:
            times[name] = min(times[name], processes[name].submit(_time).result())
        memory = {
            name: processes[name].submit(timing.megabytes, "VmHWM").result() for name in times
        }
    with _process() as server:
        memory["runtime"] = server.submit(_megabytes_on_runtime, case).result()
    return {"ms": times, "megabytes": memory, "errors": errors, "build": seconds, "gflop": gflop}


def speed_up(row: dict[str, Any]) -> float:
    """Over the fastest peer."""
    return (
        min((ms for name, ms in row["ms"].items() if name != "plugin"), default=math.nan)
        / row["ms"]["plugin"]
    )


def line(name: str, row: dict[str, Any], names: list[str], peak: float) -> str:
    """A row of the table."""
    times, memory = row["ms"], row["megabytes"]
    cells = [
        *(f"{times[each]:.1f}" if each in times else "-" for each in names),
        f"{speed_up(row):.2f}",
        f"{row['gflop'] / times['plugin'] * 1e3 / peak:.0%}",
        *(f"{memory[x] / memory.get('onnxruntime', math.nan):.2f}" for x in ("runtime", "plugin")),
        f"{row['build']:.0f}",
        " ".join(f"{row['errors'][x]:.0e}" for x in ("plugin", "openvino") if x in times),
    ]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    from . import networks, peak

    installed = [name for name, (_, module) in ENGINES.items() if importlib.util.find_spec(module)]
    models = [*networks.NETWORKS, *QUANTIZED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=models, choices=models)
    parser.add_argument("--peers", nargs="*", default=installed[1:], choices=installed[1:])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch", type=int, default=1, help="so many times the usual batch")
    parser.add_argument("--size", type=int, nargs="+", default=[], help="of the image or signal")
    parser.add_argument("--rounds", type=int, default=5, help="the best round counts")
    parser.add_argument(
        "--keep", type=pathlib.Path, help="keep and reuse models and libraries here"
    )
    parser.add_argument("--json", type=pathlib.Path, help="also save the figures here")
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    args = parser.parse_args()
    os.environ.update(TVM_NUM_THREADS=str(args.threads), TOPHUB_LOCATION="NONE")
    names, rows, gflops = ["plugin", *args.peers], {}, peak.gflops()
    print(f"One core's peak is {gflops:.0f} GFLOP/s. Times are in milliseconds.")
    print("Peak memory is a multiple of ONNX Runtime's. Errors are the plugin's and OpenVINO's.\n")
    columns = [*names, "speed-up", "of peak", "memory", "with the compiler", "build, s", "errors"]
    print(f"| model | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.only:
            case = Case(
                name,
                args.keep or pathlib.Path(folder),
                args.threads,
                args.batch,
                args.size,
                args.precision,
            )
            rows[name] = measure(case, names, args.rounds)
            print(line(name, rows[name], names, gflops * args.threads), flush=True)
    if args.peers:
        print(f"\nspeed-up over the best peer: {timing.summary(map(speed_up, rows.values()))}")
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
