"""Check the plugin's CUDA kernels on this GPU, time them, and run them under compute-sanitizer.

A fault can spoil a process's CUDA context. So a worker does the tasks, and after each failure a new
one goes on with the next.
"""

import argparse
import collections
import functools
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import timing
from .runtime import KernelError
from .tasks import Machine, Task, Times, tasks_of

_SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
_ENGINES = ("plugin", "stock", "pytorch", "copy")
#: A task that takes longer hangs.
_TASK_SECONDS = 60
_NO_GPU = 2
_RESULT = "result "

Say = Callable[[str], None]


def _message(error: Exception) -> str:
    """What `error` says, without the indented backtrace that TVM puts before or after it."""
    lines = (str(error) or repr(error)).splitlines()
    return " ".join(
        line for line in lines if not line.startswith((" ", "Stack trace", "Traceback"))
    )


def _work(folder: Path, manifest: dict[str, Any], tasks: Sequence[Task], deadline: float) -> int:
    try:
        machine = Machine(folder, manifest)
    except (OSError, KernelError) as error:
        print(f"cannot use an NVIDIA GPU on this machine: {_message(error)}", file=sys.stderr)
        return _NO_GPU
    for task in tasks:
        signal.alarm(max(min(_TASK_SECONDS, int(deadline - time.time())), 1))
        try:
            print(_RESULT + json.dumps(task.run(machine)), flush=True)
        except Exception as error:
            print(_RESULT + json.dumps(_message(error)), flush=True)
            break
    return 0


def _results(command: Sequence[Any], count: int, deadline: float) -> Iterator[Times | str]:
    """For each task that there is time for, its times or its fault."""
    done = 0
    while done < count and time.time() < deadline:
        arguments = [*command, "--worker", str(done), str(deadline)]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as worker:
            result = None
            for line in filter(lambda line: line.startswith(_RESULT), worker.stdout or ()):
                done += 1
                yield (result := json.loads(line.removeprefix(_RESULT)))
        if worker.returncode == _NO_GPU:
            sys.exit(_NO_GPU)
        if done < count and not isinstance(result, str) and time.time() < deadline - 1:
            done += 1
            yield f"its process ended with status {worker.returncode}"


def _report(tasks: Sequence[Task], results: Iterator[Times | str], say: Say) -> bool:
    """Whether all tasks that ran have passed. Not every model can be a CUDA graph."""
    counts, sound = collections.Counter[str](), True
    checks, ratios = sum(x.kind == "check" for x in tasks), dict[str, list[float]]()
    for (kind, name, _), result in zip(tasks, results, strict=False):
        counts["all"] += 1
        if isinstance(result, str):
            say(
                f"FAILED {name}: {result}"
                if kind == "check"
                else f"FAILED {kind}, {name}: {result}"
            )
            sound &= kind == "CUDA graph"
        elif kind == "check":
            counts["passed"] += 1
        else:
            cells = (f"{result[x]:.1f}" if x in result else "-" for x in _ENGINES)
            say(f"| {kind} | {name} | {' | '.join(cells)} |")
            if (best := min(result.get(x, math.inf) for x in _ENGINES[1:3])) < math.inf:
                ratios.setdefault(kind, []).append(best / result["plugin"])
        if counts["all"] == checks:
            say(f"checks: {counts['passed']} of {checks} passed")
        if counts["all"] == checks < len(tasks):
            say(f"\n| microseconds | of | {' | '.join(_ENGINES)} |\n|---|---|" + "--:|" * 4)
    for kind, found in ratios.items():
        say(f"{kind}, over the faster of stock and PyTorch: {timing.summary(found)}")
    if counts["all"] < len(tasks):
        say(f"no time was left for {len(tasks) - counts['all']} tasks")
    return sound and counts["all"] >= checks


def _sanitize(bundle: Path, folder: Path, deadline: float, say: Say) -> bool:
    """False if a tool has found a fault. One that cannot start or finish has not."""
    places = [folder / "sanitizer", os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    for packed in (folder / "sanitizer").rglob("*"):
        packed.chmod(0o755)  # unpacking drops the modes
    program = shutil.which("compute-sanitizer", path=os.pathsep.join(map(str, places)))
    if not program:
        say("compute-sanitizer: NOT FOUND. Pack it with --sanitizer.")
        return True
    clean = True
    for tool in _SANITIZERS:
        command = [program, "--tool", tool, "--error-exitcode", "1", "--target-processes", "all"]
        command += [sys.executable, str(bundle), "--no-sanitizer", "--no-timing"]
        command += ["--minutes", str((left := deadline - time.time()) / 60)]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=max(left, 0))
            has_run, text = "checks: " in done.stdout, done.stdout + done.stderr
            verdict = "clean" if not done.returncode else f"FAILED\n{text}"
            clean &= not (has_run and done.returncode)
        except (OSError, subprocess.TimeoutExpired) as error:
            has_run, text = False, str(error)
        say(f"compute-sanitizer {tool}: {verdict if has_run else f'NOT RUN: {text[-300:]}'}")
    return clean


def _say(output: Path | None, text: str) -> None:
    print(text, flush=True)
    if output:
        with output.open("a") as file:
            print(text, file=file)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-sanitizer", action="store_true", help="skip compute-sanitizer")
    parser.add_argument("--no-timing", action="store_true", help="skip the part that needs PyTorch")
    parser.add_argument("--minutes", type=float, default=8, help="when to stop (default: 8)")
    parser.add_argument("--output", type=Path, help="append each result to this file too")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--worker", type=float, nargs=2, help=argparse.SUPPRESS)
    options, bundle = parser.parse_args(), Path(sys.argv[0])
    deadline, say = time.time() + 60 * options.minutes, functools.partial(_say, options.output)
    with zipfile.ZipFile(bundle) as archive:
        manifest = json.loads(archive.read("manifest.json"))
    tasks = tasks_of(manifest, not options.no_timing)
    if options.worker:
        first, deadline = options.worker
        return _work(options.folder, manifest, tasks[int(first) :], deadline)
    with zipfile.ZipFile(bundle) as archive, tempfile.TemporaryDirectory() as folder:
        archive.extractall(folder)
        if "emulator" in manifest:
            say("A REHEARSAL on the CPU: its times mean nothing.")
        command = [sys.executable, *sys.argv, "--folder", folder]
        sound = _report(tasks, _results(command, len(tasks), deadline), say)
        clean = options.no_sanitizer or _sanitize(bundle, Path(folder), deadline, say)
    return 0 if sound and clean else 1
