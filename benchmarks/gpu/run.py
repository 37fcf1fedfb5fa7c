"""Check the plugin's CUDA kernels on this GPU, also under compute-sanitizer, and time them."""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import engines, timing, workloads
from .runtime import KernelError, Runtime

_SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
_ENGINES = ("plugin", "stock", "pytorch", "copy")
#: Several times the L2 cache of an H100.
_FLUSH_BYTES = 256 << 20
_REPEATS = 25
#: From this size on, an input is large: launching takes a small share of the time.
_LARGE_BYTES = 32 << 20

Timer = Callable[[Callable[[], object]], float]


def _blank(like: np.ndarray) -> np.ndarray:
    """An output that shows where a kernel stores nothing."""
    return np.full(like.nbytes, 0xA5, "uint8").view(like.dtype).reshape(like.shape)


def _difference(actual: np.ndarray, right: np.ndarray, dtype: str, tolerance: float) -> str:
    """What is wrong with `actual`; empty if nothing."""
    if dtype == "bfloat16":
        actual, right = ((each.astype("uint32") << 16).view("float32") for each in (actual, right))
    if right.dtype.kind == "f":
        close = np.isclose(actual, right, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        close = actual == right
    wrong = right.size - np.count_nonzero(close)
    return f"{wrong} of {right.size} elements are wrong" if wrong else ""


def _check(runtime: Runtime, check: dict[str, Any], saved: Any) -> str:
    """What is wrong with the kernel of one check; empty if nothing."""
    dtypes, count = check["dtypes"], check["inputs"]
    arrays = [saved[f"{check['name']}.{at}"] for at in range(len(dtypes))]
    try:
        tensors = list(map(runtime.upload, [*arrays[:count], *map(_blank, arrays[count:])], dtypes))
        runtime.bind(check["name"], tensors)()
        results = [tensor.numpy() for tensor in tensors[count:]]
    except KernelError as error:
        return "" if check["error"] and check["error"] in str(error) else _message(error)
    if check["error"]:
        return "bad input went unreported"
    outputs = zip(results, arrays[count:], dtypes[count:], strict=True)
    return max(_difference(*output, check["tolerance"]) for output in outputs)


def _message(error: Exception) -> str:
    """What `error` says, without the indented backtrace that TVM puts before or after it."""
    lines = str(error).splitlines()
    return " ".join(
        line for line in lines if not line.startswith((" ", "Stack trace", "Traceback"))
    )


def _run_checks(runtime: Runtime, checks: Sequence[dict[str, Any]], folder: Path) -> bool:
    with np.load(folder / "checks.npz") as saved:
        faults = {check["name"]: _check(runtime, check, saved) for check in checks}
    failures = [f"FAILED {name}: {fault}" for name, fault in faults.items() if fault]
    print(*failures, f"checks: {len(checks) - len(failures)} of {len(checks)} passed", sep="\n")
    return not failures


def _run_sanitizers(bundle: Path, folder: Path) -> bool:
    places = [folder / "sanitizer", os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    for packed in (folder / "sanitizer").rglob("*"):
        packed.chmod(0o755)  # unpacking drops the modes
    program = shutil.which("compute-sanitizer", path=os.pathsep.join(map(str, places)))
    if not program:
        print("compute-sanitizer: NOT FOUND. Pack it with --sanitizer, or run with --no-sanitizer.")
        return False
    clean = True
    for tool in _SANITIZERS:
        command = [program, "--tool", tool, "--error-exitcode", "1"]
        command += [sys.executable, str(bundle), "--no-sanitizer", "--no-timing"]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        print(
            f"compute-sanitizer {tool}:", f"FAILED\n{done.stdout}" if done.returncode else "clean"
        )
        clean &= not done.returncode
    return clean


def _gpu_timer() -> Timer:
    """Median microseconds between two events, with a cold cache.

    The host queues the launch while the device is still flushing, so Python's time does not count.
    """
    import torch

    flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def once(run: Callable[[], object]) -> float:
        flush.max()  # reading leaves no dirty lines for the timed kernel to write back
        start.record()
        run()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) * 1e3

    return lambda run: statistics.median(once(run) for _ in range(_REPEATS))


def _rehearsal_timer(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e6


def _measure(
    runtime: Runtime, workload: dict[str, Any], device: str, timer: Timer
) -> tuple[dict[str, float], dict[str, str], int]:
    """The time of each engine that is right, the fault of each other one, and the input's bytes."""
    import torch

    arrays, threads = workloads.inputs(workload), torch.get_num_threads()
    with torch.device(device):
        peer, copy = (make(workload, arrays, threads) for make in (engines.pytorch, engines.copy))
    assert peer and peer.results and copy
    right, faults = peer.results(), {}
    times = {"pytorch": timer(peer.run), "copy": timer(copy.run)}
    inputs = list(map(runtime.upload, arrays))
    for engine, kernel in workload["kernels"].items():
        outputs = [runtime.upload(_blank(each)) for each in right]
        run = runtime.bind(kernel, [*inputs, *outputs])
        try:
            run()
            pairs = zip(outputs, right, strict=True)
            fault = max(_difference(a.numpy(), b, b.dtype.name, 1e-4) for a, b in pairs)
        except KernelError as error:
            fault = _message(error)
        if fault:
            faults[engine] = fault
        else:
            times[engine] = timer(run)
    return times, faults, arrays[0].nbytes


def _start_timing(rehearsal: bool) -> tuple[str, Timer]:
    """PyTorch's device, and the timer."""
    import torch

    torch.backends.cudnn.allow_tf32 = False  # it would round operands to 10 bits
    machine = "a REHEARSAL on the CPU: no speed" if rehearsal else torch.cuda.get_device_name()
    print(f"\nMicroseconds; {machine}; PyTorch {torch.__version__}\n")
    return ("cpu", _rehearsal_timer) if rehearsal else ("cuda", _gpu_timer())


def _eager(name: str, device: str, timer: Timer) -> str:
    """PyTorch's time for one of `networks`."""
    import torch

    from .. import networks

    if name not in networks.NETWORKS:
        return "-"
    module, feeds = networks.make(name)
    inputs = [torch.from_numpy(each).to(device) for each in feeds.values()]
    module.to(device)(*inputs)
    return f"{timer(lambda: module(*inputs)):.1f}"


def _run_models(
    runtime: Runtime, names: Sequence[str], folder: Path, device: str, timer: Timer
) -> bool:
    print("\n| model | plugin | stock | pytorch |\n|---|" + "---:|" * 3)
    faults = []
    for name in names:
        feeds, cells = dict(np.load(folder / f"{name}.npz")), []
        right = feeds.pop("arr_0")
        for engine in _ENGINES[:2]:
            try:
                run = runtime.model(
                    f"{name}.{engine}.so", feeds, y := runtime.upload(_blank(right))
                )
                size = np.abs(right).max()
                fault = _difference(y.numpy() / size, right / size, "float32", 1e-4)
            except KernelError as error:
                fault = _message(error)
            cells.append("-" if fault else f"{timer(run):.1f}")
            faults += [(name, engine, fault)] * bool(fault)
        print(f"| {name} |", " | ".join([*cells, _eager(name, device, timer)]), "|", flush=True)
    print("", *("FAILED {}, {}: {}".format(*each) for each in faults), sep="\n")
    return all(engine != "plugin" for _, engine, _ in faults)


def _run_timings(
    runtime: Runtime, timed: Sequence[dict[str, Any]], device: str, timer: Timer
) -> bool:
    print("| workload | batch |", " | ".join(_ENGINES), "|\n|---|" + "---:|" * 5)
    speedups, shares, notes, sound = dict[int, list[float]](), [], [], True
    for workload in timed:
        name, batch = workload["name"], workload["batch"]
        times, faults, size = _measure(runtime, workload, device, timer)
        cells = (f"{times[engine]:.1f}" if engine in times else "-" for engine in _ENGINES)
        print(f"| {name} | {batch} |", " | ".join(cells), "|", flush=True)
        notes += [f"FAILED {name} at batch {batch}, {each}: {faults[each]}" for each in faults]
        if "plugin" in faults:
            sound = False
            continue
        best = min(times["pytorch"], times.get("stock", math.inf))
        speedups.setdefault(batch, []).append(best / times["plugin"])
        shares += [times["copy"] / times["plugin"]] * (size >= _LARGE_BYTES)
    print("", *notes, sep="\n")
    for batch, ratios in speedups.items():
        print(f"batch {batch}, over the faster of stock and PyTorch: {timing.summary(ratios)}")
    if shares:
        print(f"large inputs, of the copy's bandwidth: {timing.summary(shares)}")
    return sound


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-sanitizer", action="store_true", help="skip compute-sanitizer")
    parser.add_argument("--no-timing", action="store_true", help="skip the part that needs PyTorch")
    options, bundle = parser.parse_args(), Path(sys.argv[0])
    with tempfile.TemporaryDirectory() as name, zipfile.ZipFile(bundle) as archive:
        archive.extractall(folder := Path(name))
        manifest = json.loads((folder / "manifest.json").read_text())
        emulator = manifest.get("emulator", ())
        try:
            runtime = Runtime(folder, emulator)
            runtime.upload(np.zeros(1))
        except (OSError, KernelError) as error:
            print(f"cannot use an NVIDIA GPU on this machine: {_message(error)}", file=sys.stderr)
            return 2
        passed = [_run_checks(runtime, manifest["checks"], folder)]
        if not options.no_sanitizer:
            passed.append(_run_sanitizers(bundle, folder))
        if (manifest["workloads"] or manifest["models"]) and not options.no_timing:
            clock = _start_timing(bool(emulator))
            if manifest["workloads"]:
                passed.append(_run_timings(runtime, manifest["workloads"], *clock))
            if manifest["models"]:
                passed.append(_run_models(runtime, manifest["models"], folder, *clock))
    return 0 if all(passed) else 1
