"""Whole models on both TVMs, on one thread: the time of the Relax build over that of Relay's.

python -m benchmarks.relax_models RELAY_PYTHON RELAX_PYTHON MODEL.onnx ...

The two TVMs cannot share a process, so each has one, and they take turns.
"""

import argparse
import contextlib
import os
import pathlib
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator

import numpy as np

from . import timing

_ROUNDS = 7
_WORKER = "import sys, benchmarks.relax_models as here; here.serve(sys.argv[1])"


def serve(path: str) -> None:
    """Compile a model of static shapes, and time a call for each line of input."""
    import tvm_ext

    model, draw = tvm_ext.compile(path), np.random.default_rng(0)
    feeds = {each.name: (draw.random(each.shape) + 1).astype(each.dtype) for each in model.inputs}
    for _ in sys.stdin:
        print(timing.microseconds(lambda: model.run(feeds)), flush=True)


@contextlib.contextmanager
def _timer(python: str, model: pathlib.Path) -> Iterator[Callable[[], float]]:
    pipes = subprocess.PIPE
    command, settings = [python, "-c", _WORKER, str(model)], os.environ | {"TVM_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True, env=settings) as worker:

        def milliseconds() -> float:
            print(file=worker.stdin, flush=True)
            if not (worker.stdout and (line := worker.stdout.readline())):
                sys.exit(f"{python} could not run {model}")
            return float(line) / 1e3

        yield milliseconds


def main() -> None:
    """Print a table."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("relay", help="a Python that has TVM 0.19")
    parser.add_argument("relax", help="a Python that has apache-tvm")
    parser.add_argument("models", nargs="+", type=pathlib.Path)
    options = parser.parse_args()
    print(f"{'model':24}{'Relay ms':>10}{'Relax ms':>10}{'ratio':>8}")
    for model in options.models:
        with _timer(options.relay, model) as relay, _timer(options.relax, model) as relax:
            _, *rounds = ((relay(), relax()) for _ in range(_ROUNDS + 1))
        old, new = map(statistics.median, zip(*rounds, strict=True))
        print(f"{model.stem:24}{old:10.2f}{new:10.2f}{new / old:8.2f}", flush=True)


if __name__ == "__main__":
    main()
