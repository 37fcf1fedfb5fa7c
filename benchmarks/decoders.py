"""A decoder's steps, beside ONNX Runtime GenAI: ``python -m benchmarks.decoders FOLDER``.

FOLDER is what GenAI's builder wrote. The engines take turns in one process, on the same tokens. A
process of its own then serves the plugin's library, to measure its memory.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tvm_ext
from tvm_ext import load

from .timing import megabytes, microseconds

_PROMPT, _DEEP, _STEPS = 128, 896, 16
_TOKENS = np.random.default_rng(0).integers(100, 20000, _DEEP + _STEPS)

#: Takes the tokens from a start to a stop, and gives the last one's logits. 0 starts anew.
Advance = Callable[[int, int], np.ndarray]


def plugin(library: str, threads: int) -> Advance:
    """A context of the model in `library`."""
    context = load(library, threads).context()

    def advance(start: int, stop: int) -> np.ndarray:
        if not start:
            context.reset()
        ids, mask = _TOKENS[None, start:stop], np.ones((1, stop), "int64")
        return context.run({"input_ids": ids, "attention_mask": mask})[0].ravel()

    return advance


def genai(folder: Path, threads: int) -> Advance:
    """GenAI's generator, which also keeps its cache in place."""
    import onnxruntime_genai

    config = onnxruntime_genai.Config(str(folder))
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    model = onnxruntime_genai.Model(config)
    settings = onnxruntime_genai.GeneratorParams(model)
    settings.set_search_options(max_length=1024)
    generator = onnxruntime_genai.Generator(model, settings)

    def advance(start: int, stop: int, _alive: Any = model) -> np.ndarray:
        if not start and len(generator.get_sequence(0)):
            generator.rewind_to(0)
        generator.append_tokens(_TOKENS[start:stop].astype("int32"))
        return np.ravel(generator.get_logits())

    return advance


def milliseconds(advance: Advance) -> list[float]:
    """Of the prompt, of a step after it, and of a deep step."""

    def timed(start: int, stop: int) -> float:
        began = time.perf_counter()
        advance(start, stop)
        return (time.perf_counter() - began) * 1e3

    def step(first: int) -> float:
        return statistics.median(timed(at, at + 1) for at in range(first, first + _STEPS))

    times = [timed(0, _PROMPT), step(_PROMPT)]
    for start, stop in itertools.pairwise([*range(_PROMPT + _STEPS, _DEEP, _PROMPT), _DEEP]):
        advance(start, stop)
    return [*times, step(_DEEP)]


def _memory(library: str) -> float:
    before = megabytes()
    milliseconds(advance := plugin(library, 1))
    advance(0, 1)
    return megabytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also save the figures here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TVM_EXT_CACHE"] = folder
        library, start = f"{folder}/model.so", time.perf_counter()
        tvm_ext.compile(args.folder / "model.onnx", slices={"logits": np.s_[:, -1:]}).save(library)
        size, seconds = Path(library).stat().st_size, time.perf_counter() - start
        print(f"Built {size / 2**20:.0f} MB in {seconds:.0f} s")
        engines = [plugin(library, args.threads), genai(args.folder, args.threads)]
        got, wanted = (advance(0, _PROMPT) for advance in engines)
        assert np.corrcoef(got, wanted)[0, 1] > 0.99, "the engines disagree"
        best = np.min([list(map(milliseconds, engines)) for _ in range(args.rounds)], axis=0)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            memory = pool.apply(_memory, [library])
    for name, times in zip(("plugin", "GenAI"), best, strict=True):
        print(f"{name:7}prompt {times[0]:.1f} ms, step {times[1]:.2f}, deep step {times[2]:.2f}")
    if args.json:
        names = f"a prompt of {_PROMPT}", "a step", f"a step after {_DEEP}"
        times = ({"plugin": ours, "onnxruntime": theirs} for ours, theirs in best.T)
        rows = {name: {"ms": ms, "build": seconds} for name, ms in zip(names, times, strict=True)}
        args.json.write_text(json.dumps(rows, indent=1))
    read = microseconds(np.ones(size // 4, "int32").max) / 1e3
    print(
        f"One thread reads the library's size in {read:.2f} ms: {read / best[0, 1]:.0%} of a step"
    )
    shape = json.loads((args.folder / "genai_config.json").read_text())["model"]["decoder"]
    row = 8 * shape["num_hidden_layers"] * shape["num_key_value_heads"] * shape["head_size"]
    needed = (size + row * len(_TOKENS)) / 2**20
    print(f"Serving takes {memory:.0f} MB, {memory / needed:.2f} times the weights and the cache")


if __name__ == "__main__":
    main()
