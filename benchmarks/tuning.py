"""What tuning gains: ``python -m benchmarks.tuning MODEL.onnx ... [--wrong-record]``.

With --wrong-record the rules think that the core has a tiny cache, slow memory and slow transforms,
as if they had been fitted on another CPU. The times are then compared with the true record's.
"""

import argparse
import contextlib
import dataclasses
import os
import pathlib
import tempfile
from collections.abc import Iterator
from unittest import mock

import numpy as np

import tvm_ext
from topi_ext.targets.cores import Core
from topi_ext.targets.cpu import Cpu
from tvm_ext.toolchain import targets

from .timing import microseconds

WRONG = Core("wrong", "", cache_kib=32, cold_bytes=0.5, pass_cycles=15)


@contextlib.contextmanager
def misled() -> Iterator[None]:
    """Its kernels get a cache of their own."""
    cpu = dataclasses.replace(Cpu.of(targets.resolve(None)), core=WRONG)
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, TVM_EXT_CACHE=cache),
        mock.patch.object(Cpu, "of", lambda _: cpu),
    ):
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=pathlib.Path, help="with static shapes")
    parser.add_argument("--budget", type=float, default=120)
    parser.add_argument("--wrong-record", action="store_true")
    args = parser.parse_args()
    print("| model | true record, ms | before tuning | after | trials |\n|---|--:|--:|--:|--:|")
    for path in args.models:
        models = [tvm_ext.compile(path, threads=1)]
        with tempfile.TemporaryDirectory() as folder:
            with misled() if args.wrong_record else contextlib.nullcontext():
                log, options = f"{folder}/log", {"progress": False, "threads": 1}
                report = tvm_ext.tune(path, log=log, budget_seconds=args.budget, **options)
                models += [tvm_ext.compile(path, threads=1, log=each) for each in (None, log)]
        feeds = {each.name: np.ones(each.shape, each.dtype) for each in models[0].inputs}
        rounds = [[microseconds(lambda: x.run(feeds), 3) for x in models] for _ in range(9)]
        cells = " | ".join(f"{each / 1e3:.2f}" for each in np.min(rounds, 0))
        print(f"| {path.stem} | {cells} | {len(report.history)} |", flush=True)


if __name__ == "__main__":
    main()
