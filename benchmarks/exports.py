"""Exports with dynamic axes, beside ONNX Runtime: ``python -m benchmarks.exports [NAME ...]``.

Each is a published file, or an architecture of `transformers` with seeded weights as PyTorch's
exporter writes it. It is compiled once, and called at a small and a large size. The two engines
take turns in one process.
"""

import argparse
import json
import os
import pathlib
import shutil
import statistics
import tempfile
import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import huggingface_hub
import numpy as np
import onnxruntime
import torch
import transformers

import tvm_ext

from .timing import microseconds, summary


class Export(NamedTuple):
    """A model type, its head, what differs from its usual settings, and the shapes of its calls."""

    kind: str
    head: str
    settings: dict[str, Any]
    shapes: Sequence[tuple[int, ...]]
    #: Whether the texts of a batch are from a sixteenth of its length to all of it.
    padded: bool = False
    #: The repository and name of a file on Hugging Face, to take in the place of an export.
    published: tuple[str, ...] = ()
    #: How far the engines may differ. Without VNNI, ONNX Runtime's products of bytes saturate.
    error: float = 1e-3


_SMALL = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
_TINY = {"hidden_size": 192, "intermediate_size": 768, "num_attention_heads": 3}
_FEW, _TEXTS = {"num_hidden_layers": 3}, [(1, 16), (4, 200)]
_MINILM = "Xenova/all-MiniLM-L6-v2"
EXPORTS = {
    "all-MiniLM-L6-v2": Export("bert", "", {}, _TEXTS, published=(_MINILM, "onnx/model.onnx")),
    "the same, int8": Export(
        "bert", "", {}, _TEXTS, published=(_MINILM, "onnx/model_quantized.onnx"), error=0.4
    ),
    "reranker": Export("bert", "ForSequenceClassification", _SMALL, [(1, 16), (2, 512)]),
    "padded": Export("bert", "ForSequenceClassification", _SMALL, [(16, 256)], padded=True),
    "relative-positions": Export("mpnet", "", _FEW, _TEXTS),
    "speech": Export("wav2vec2", "ForCTC", _FEW, [(1, 16000), (1, 80000)]),
    "segmenter": Export(
        "segformer", "ForSemanticSegmentation", {}, [(1, 3, 256, 256), (1, 3, 512, 384)]
    ),
    "detector": Export("yolos", "ForObjectDetection", _TINY, [(1, 3, 256, 320), (1, 3, 480, 640)]),
    "classifier": Export(
        "resnet", "ForImageClassification", {}, [(1, 3, 224, 224), (4, 3, 128, 160)]
    ),
}


class _FirstOutput(torch.nn.Module):
    def __init__(self, export: Export) -> None:
        super().__init__()
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(export.kind, **export.settings)
        self.model = getattr(transformers, f"AutoModel{export.head}").from_config(config)

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(*inputs)[0]


def feeds_of(export: Export, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Seeded inputs of one call."""
    random = np.random.default_rng(0)
    if len(shape) > 2 or export.kind == "wav2vec2":
        return {"values": random.standard_normal(shape, "float32")}
    lengths = shape[1] - np.arange(shape[0])[:, None] * (shape[1] // 16 if export.padded else 0)
    mask = (np.arange(shape[1]) < lengths).astype("int64")
    feeds = {"input_ids": random.integers(3, 20000, shape), "attention_mask": mask}
    return feeds | ({"token_type_ids": 0 * mask} if export.published else {})


def write(export: Export, path: str) -> None:
    """The ONNX file. All axes but an image's channels are dynamic."""
    if export.published:
        shutil.copyfile(huggingface_hub.hf_hub_download(*export.published), path)
        return
    feeds = feeds_of(export, export.shapes[-1])
    axes = {0: "batch", 1: "length"} if len(export.shapes[0]) == 2 else {0: "batch", 2: "h", 3: "w"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _FirstOutput(export).eval(),
            tuple(map(torch.from_numpy, feeds.values())),
            path,
            input_names=list(feeds),
            dynamic_axes=dict.fromkeys(feeds, axes),
            dynamo=False,
        )


def race(
    model: Any, peer: Any, feeds: dict[str, np.ndarray], rounds: int, error: float
) -> list[float]:
    """The best milliseconds of each engine, whose results must agree."""
    runs = [lambda: model.run(feeds)[0], lambda: peer.run(None, feeds)[0]]
    got, wanted = (run() for run in runs)
    gap = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
    assert gap < error, f"the engines differ by {gap}"
    times = [[microseconds(run, 3) / 1e3 for run in runs] for _ in range(rounds)]
    return list(np.min(times, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(EXPORTS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=pathlib.Path, help="also save the figures here")
    args = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    print("| export | build, s | input | plugin, ms | ONNX Runtime | speed-up |")
    means, rows = [], {}
    for name in args.names or EXPORTS:
        with tempfile.TemporaryDirectory() as folder:
            write(export := EXPORTS[name], path := f"{folder}/model.onnx")
            os.environ["TVM_EXT_CACHE"], start = folder, time.perf_counter()
            model = tvm_ext.compile(path, threads=args.threads)
            seconds, peer = time.perf_counter() - start, onnxruntime.InferenceSession(path, options)
        times = [
            race(model, peer, feeds_of(export, x), args.rounds, export.error) for x in export.shapes
        ]
        means.append(statistics.geometric_mean(theirs / ours for ours, theirs in times))
        ours, theirs = map(statistics.geometric_mean, zip(*times, strict=True))
        rows[name] = {"ms": {"plugin": ours, "onnxruntime": theirs}, "build": seconds}
        cells = [
            "; ".join(" × ".join(map(str, shape)) for shape in export.shapes),
            *("; ".join(f"{x:.1f}" for x in column) for column in zip(*times, strict=True)),
        ]
        print(f"| {name} | {seconds:.0f} | {' | '.join(cells)} | {means[-1]:.2f} |", flush=True)
    print(summary(means))
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
