"""Products, convolutions and attention of real sizes, and the same in PyTorch.

There they run on cuBLAS, cuDNN and its fused attention.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

#: Its name and op, the dtype and shape of each input, and the op's settings.
Layer = dict[str, Any]


def _layer(name: str, op: str, dtype: str, *shapes: Sequence[int], **settings: Any) -> Layer:
    inputs = [[dtype, list(shape)] for shape in shapes]
    return {"name": f"{name} {dtype}", "op": op, "inputs": inputs, "settings": settings}


def product(rows: int, depth: int, columns: int, dtype: str) -> Layer:
    """Of two matrices."""
    return _layer(f"{rows}x{depth}x{columns}", "matmul", dtype, (rows, depth), (depth, columns))


def conv(batch: int, side: int, channels: int, size: int, groups: int, dtype: str) -> Layer:
    """Channels last, and of the size of its input."""
    shapes = (batch, side, side, channels), (size, size, channels // groups, channels)
    window = {"kernel": [size] * 2, "strides": [1, 1], "dilation": [1, 1]}
    name = f"{'depthwise' if groups > 1 else 'conv'} {size}x{size} {batch}x{side}x{channels}"
    return _layer(name, "conv", dtype, *shapes, **window, padding=[size // 2] * 4, groups=groups)


def attention(batch: int, heads: int, length: int, size: int, causal: str, dtype: str) -> Layer:
    """Of a sequence on itself."""
    name = f"{'causal ' * bool(causal)}attention {batch}x{heads}x{length}x{size}"
    return _layer(name, "attention", dtype, *[(batch, heads, length, size)] * 3, causal=causal)


def step(depth: int, columns: int) -> Layer:
    """One row times 4-bit weights. PyTorch has them as float16."""
    layer = _layer(f"4-bit 1x{depth}x{columns}", "quantized_matmul", "float16", (1, depth))
    layer["inputs"] += [["uint8", [columns, depth // 2]], ["float16", [columns, depth // 32]]]
    return layer


LAYERS = [
    product(4096, 4096, 4096, "float16"),
    step(4096, 14336),
    attention(8, 16, 1024, 64, "", "float16"),
    conv(32, 28, 128, 3, 1, "float16"),
    product(4096, 4096, 4096, "float32"),
    product(128, 768, 3072, "float16"),
    product(128, 768, 3072, "float32"),
    attention(1, 32, 2048, 128, "start", "float16"),
    attention(8, 12, 256, 64, "", "float32"),
    conv(1, 56, 64, 3, 1, "float32"),
    conv(32, 14, 256, 3, 1, "float32"),
    conv(32, 56, 144, 3, 144, "float32"),
]


def inputs(layer: Layer) -> list[np.ndarray]:
    """Seeded, and small enough for sums in float16."""
    random = np.random.default_rng(0)
    return [
        random.integers(256, size=shape, dtype=dtype)
        if dtype == "uint8"
        else (random.standard_normal(shape, "float32") / 4).astype(dtype)
        for dtype, shape in layer["inputs"]
    ]


def peer(layer: Layer, arrays: Sequence[np.ndarray], device: str) -> Callable[[], Any]:
    """PyTorch's call, whose result has the plugin's layout."""
    import torch
    from torch.nn import functional

    (x, w, *others), found = (torch.from_numpy(a).to(device) for a in arrays), layer["settings"]
    if layer["op"] == "attention":
        causal = bool(found["causal"])
        return lambda: functional.scaled_dot_product_attention(x, w, *others, is_causal=causal)
    if layer["op"] == "conv":
        x, w = x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1)
        w, options = w.contiguous(memory_format=torch.channels_last), (1, found["padding"][0], 1)
        return lambda: functional.conv2d(x, w, None, *options, found["groups"]).permute(0, 2, 3, 1)
    if layer["op"] == "quantized_matmul":
        steps = torch.stack([w & 15, w >> 4], -1).flatten(1).half() - 8
        w = (steps * others[0].repeat_interleave(32, 1)).T
    return lambda: x @ w
