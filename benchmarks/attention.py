"""Attention by its length, and an encoder layer on uneven texts with padding and without."""

import os
from typing import Any

import numpy as np
import torch
from tvm import relay

import relay_ops
import tvm_ext
from tvm_ext.testing.sample import seeded

from . import timing

_WIDTH, _HEADS = 384, 6


def _best(*runs: Any) -> list[float]:
    return list(np.min([[timing.microseconds(run, 3) for run in runs] for _ in range(7)], 0) / 1e3)


def by_length() -> None:
    """One model serves both lengths. Memory is how far a call raises the process's peak."""
    x = relay.var("x", shape=(1, _HEADS, relay.Any(), _WIDTH // _HEADS))
    model = tvm_ext.compile(relay_ops.attention(x, x, x))
    print("| length | plugin, ms | PyTorch, ms | memory, MB | the scores would take |")
    print("|--:|--:|--:|--:|--:|")
    for length in (512, 5120):
        data = seeded(1, _HEADS, length, _WIDTH // _HEADS)
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")  # the peak starts again from here
        before, found = timing.megabytes("VmHWM"), model(data)
        grown, same = timing.megabytes("VmHWM") - before, [torch.from_numpy(data)] * 3
        attend = torch.nn.functional.scaled_dot_product_attention
        np.testing.assert_allclose(found, attend(*same), 0, 1e-4)
        ours, theirs = _best(lambda: model(data), lambda: attend(*same))
        scores = _HEADS * length**2 * 4 / 2**20
        print(f"| {length} | {ours:.1f} | {theirs:.1f} | {grown:.0f} | {scores:.0f} |")


def encoder_layer(x: Any, attend: Any) -> Any:
    """On rows; `attend` takes the queries, keys and values."""

    def dense(data: Any, inputs: int, outputs: int, seed: int = 0) -> Any:
        weight = np.roll(seeded(inputs, outputs), seed) * np.float32(inputs**-0.5)
        return relay_ops.matmul(data, relay.const(weight)) + relay.const(seeded(outputs))

    def norm(data: Any) -> Any:
        return relay_ops.layer_norm(data, *[relay.const(seeded(_WIDTH))] * 2)

    x = norm(x + dense(attend(*(dense(x, _WIDTH, _WIDTH, i) for i in range(3))), _WIDTH, _WIDTH, 3))
    return norm(x + dense(relay.nn.relu(dense(x, _WIDTH, 4 * _WIDTH)), 4 * _WIDTH, _WIDTH))


def uneven_texts() -> None:
    lengths = np.random.default_rng(0).integers(8, 129, 16)
    real = np.arange(lengths.max()) < lengths[:, None]
    rows, offsets = (
        relay.var("x", shape=(relay.Any(), _WIDTH)),
        relay.var("offsets", shape=(relay.Any(),), dtype="int64"),
    )
    batch, mask = relay.var("x", shape=(*real.shape, _WIDTH)), relay.const(real[:, None, None])

    def on_sequences(*parts: Any) -> Any:
        return relay_ops.attention(
            *(relay_ops.Ragged(each, offsets) for each in parts), heads=_HEADS
        ).data

    ragged = tvm_ext.compile(encoder_layer(rows, on_sequences))
    padded = tvm_ext.compile(
        encoder_layer(batch, lambda *parts: relay_ops.attention(*parts, mask, heads=_HEADS))
    )
    data = seeded(*real.shape, _WIDTH)
    feeds = {"x": data[real], "offsets": np.cumsum([0, *lengths])}
    np.testing.assert_allclose(ragged(**feeds), padded(data)[real], 0, 1e-3)
    short, long = _best(lambda: ragged(**feeds), lambda: padded(data))
    print(
        f"\nragged {short:.1f} ms, padded {long:.1f} ms: {short / long:.2f} of the time, ", end=""
    )
    print(f"for {real.mean():.2f} of the tokens")


if __name__ == "__main__":
    os.environ.update(TVM_NUM_THREADS="1", TOPHUB_LOCATION="NONE")
    torch.set_num_threads(1)
    by_length()
    uneven_texts()
