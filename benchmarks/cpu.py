"""Time the plugin, its peers and a plain copy on this CPU, and check every result.

Each engine runs in a process of its own. On one thread they take turns on each workload, so that a
change in the machine's load favours none. On more, each runs alone: idle thread pools spin.
"""

import argparse
import contextlib
import importlib.util
import json
import math
import multiprocessing
import os
import pathlib
import re
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from . import engines, timing, workloads
from .workloads import Workload

#: Microseconds, by workload and engine.
Times = dict[str, dict[str, float]]

#: (relative, absolute). A peer may round an int8 mean the other way.
_TOLERANCES = {"float32": (1e-4, 1e-4), "float16": (1e-2, 1e-2), "int8": (0, 1)}

#: In an engine's process: the workload in hand, and its inputs, which an engine may only borrow.
_arrays: list[np.ndarray] = []
_prepared: engines.Prepared | None = None


def _prepare(engine: str, workload: Workload, threads: int) -> bool:
    """Set `workload` up in this process and check its results; False if `engine` lacks it."""
    global _prepared
    _arrays[:] = arrays = workloads.inputs(workload)
    _prepared = engines.ENGINES[engine][0](workload, arrays, threads)
    if _prepared and _prepared.results and engine != "pytorch":
        _prepared.run()
        tolerances = _TOLERANCES[str(arrays[0].dtype)]
        for got, want in zip(_prepared.results(), engines.reference(workload, arrays), strict=True):
            np.testing.assert_allclose(got, want, *tolerances, err_msg=f"{engine}: {workload}")
    return _prepared is not None


def _time() -> float:
    assert _prepared is not None
    return timing.microseconds(_prepared.run, samples=3)


def measure(names: list[str], chosen: list[Workload], threads: int, rounds: int) -> Times:
    """The time of each workload on each of the named engines that can express it."""
    times: Times = {}
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        for workload in chosen:
            row = times[workload["name"]] = {
                name: math.inf
                for name, process in processes.items()
                if process.submit(_prepare, name, workload, threads).result()
            }
            for name in [*row] * rounds:
                row[name] = min(row[name], processes[name].submit(_time).result())
    return times


def best_peer(row: dict[str, float]) -> float:
    """The time of the fastest peer."""
    return min(row[engine] for engine in engines.PEERS if engine in row)


def report(times: Times, names: list[str]) -> str:
    """A Markdown table, and the ratios below it."""
    lines = [f"| workload | {' | '.join(names)} |", "|---" + "|--:" * len(names) + "|"]
    for workload, row in times.items():
        cells = (f"{row[name]:.0f}" if name in row else "-" for name in names)
        lines.append(f"| {workload} | {' | '.join(cells)} |")
    rows = [row for row in times.values() if "plugin" in row]
    ratios = {
        "speed-up over the best peer": [
            best_peer(r) / r["plugin"] for r in rows if set(r) & set(engines.PEERS)
        ],
        "speed-up over stock": [r["stock"] / r["plugin"] for r in rows if "stock" in r],
        "time over the copy's": [r["plugin"] / r["copy"] for r in rows if "copy" in r],
    }
    return "\n".join([*lines, "", *(f"{k}: {timing.summary(v)}" for k, v in ratios.items() if v)])


def main() -> None:
    installed = [
        name for name, (_, module) in engines.ENGINES.items() if importlib.util.find_spec(module)
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", default="standard", choices=workloads.SUITES)
    parser.add_argument("--only", default="", metavar="REGEX", help="the workloads to run, by name")
    parser.add_argument("--engines", nargs="+", default=installed, choices=installed)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5, help="the best round counts")
    parser.add_argument("--json", type=pathlib.Path, help="also save the times here")
    parser.add_argument("--chart", type=pathlib.Path, help="also draw them here")
    args = parser.parse_args()
    os.environ.update(TVM_NUM_THREADS=str(args.threads), TOPHUB_LOCATION="NONE")
    chosen = [w for w in workloads.SUITES[args.suite]() if re.search(args.only, w["name"])]
    times: Times = {workload["name"]: {} for workload in chosen}
    for group in [args.engines] if args.threads == 1 else [[name] for name in args.engines]:
        for name, row in measure(group, chosen, args.threads, args.rounds).items():
            times[name] |= row
    print(report(times, args.engines))
    if args.json:
        args.json.write_text(json.dumps(times, indent=1))
    if args.chart:
        draw(times, args.chart)


def draw(times: Times, path: pathlib.Path) -> None:
    """Each engine's time as a multiple of the copy's."""
    from matplotlib import pyplot, ticker

    rows = sorted(times.items(), key=lambda item: item[1]["plugin"] / item[1]["copy"], reverse=True)
    figure, axes = pyplot.subplots(figsize=(8, 1.2 + 0.24 * len(rows)), layout="constrained")
    for engine, marker in zip(("plugin", *engines.PEERS), "ox+^s", strict=True):
        points = [
            (row[engine] / row["copy"], i) for i, (_, row) in enumerate(rows) if engine in row
        ]
        if points:
            axes.scatter(
                *zip(*points, strict=True),
                s=45 if engine == "plugin" else 20,
                marker=marker,
                label=engine,
            )
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", xlabel="time / time of a copy of the same bytes (lower is better)")
    axes.set_yticks(range(len(rows)), [name for name, _ in rows], fontsize=8)
    axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axes.grid(alpha=0.25)
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main()
