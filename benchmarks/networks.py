"""Networks of well-known kinds, with seeded weights, as PyTorch exports them."""

import itertools
import pathlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

#: A module, and the shapes of its float inputs or the inputs themselves.
Network = tuple[nn.Module, list[Sequence[int] | Tensor]]


def conv(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1, then: type = nn.ReLU
) -> nn.Module:
    """A convolution, a batch norm and an activation."""
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), then())


class Joined(nn.Module):
    """Branches of one input, which are added, multiplied or concatenated."""

    def __init__(self, join: Callable[..., Tensor], *branches: nn.Module) -> None:
        super().__init__()
        self.join, self.branches = join, nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(*(branch(x) for branch in self.branches))


def beside(*branches: nn.Module) -> nn.Module:
    return Joined(lambda *parts: torch.cat(parts, 1), *branches)


def residual(*layers: nn.Module) -> nn.Module:
    return Joined(torch.add, nn.Sequential(*layers), nn.Identity())


def classifier(layers: Sequence[nn.Module], width: int) -> Network:
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000)
    return nn.Sequential(*layers, *head), [(1, 3, 224, 224)]


def resnet(depths: Sequence[int], bottleneck: bool) -> Network:
    layers, a = [conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate(depths):
        for block in range(depth):
            n, stride, plain = 64 << stage, 1 + (stage > 0 == block), {"then": nn.Identity}
            if bottleneck:
                b, body = 4 * n, [conv(a, n), conv(n, n, 3, stride), conv(n, 4 * n, **plain)]
            else:
                b, body = n, [conv(a, n, 3, stride), conv(n, n, 3, **plain)]
            short = nn.Identity() if a == b else conv(a, b, 1, stride, **plain)
            layers += [Joined(torch.add, nn.Sequential(*body), short), nn.ReLU()]
            a = b
    return classifier(layers, a)


def mobile(stages: Sequence[Sequence[int]], then: type, excite: bool) -> Network:
    """Each stage is (expansion, channels, blocks, stride, window)."""
    layers, a = [conv(3, 32, 3, 2, then=then)], 32
    for expansion, b, blocks, first_stride, size in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            n = a * expansion
            body = [conv(a, n, then=then)] * (expansion > 1) + [conv(n, n, size, stride, n, then)]
            if excite:
                gate = nn.Conv2d(n, a // 4, 1), then(), nn.Conv2d(a // 4, n, 1), nn.Sigmoid()
                body += [
                    Joined(torch.mul, nn.Identity(), nn.Sequential(nn.AdaptiveAvgPool2d(1), *gate))
                ]
            body += [conv(n, b, then=nn.Identity)]
            layers += [residual(*body)] if (a, stride) == (b, 1) else body
            a = b
    return classifier([*layers, conv(a, 1280, then=then)], 1280)


def mobilenet() -> Network:
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    return mobile([(6 if each[0] > 16 else 1, *each, 3) for each in stages], nn.ReLU6, False)


def efficientnet() -> Network:
    early = (1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)
    return mobile([*early, (6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)], nn.SiLU, True)


def unet() -> Network:
    def level(a: int, n: int, depth: int) -> nn.Module:
        down = conv(a, n, 3), conv(n, n, 3)
        if not depth:
            return nn.Sequential(*down)
        lower = nn.MaxPool2d(2), level(n, 2 * n, depth - 1), nn.ConvTranspose2d(2 * n, n, 2, 2)
        both = beside(nn.Identity(), nn.Sequential(*lower))
        return nn.Sequential(*down, both, conv(2 * n, n, 3), conv(n, n, 3))

    return nn.Sequential(level(3, 16, 4), nn.Conv2d(16, 2, 1)), [(1, 3, 192, 192)]


def detector() -> Network:
    """In the manner of YOLOv5n: cross-stage blocks, a pyramid of pools, and a path back up."""

    def unit(a: int, b: int, size: int = 1, stride: int = 1) -> nn.Module:
        return conv(a, b, size, stride, then=nn.SiLU)

    def stage(a: int, b: int, blocks: int) -> nn.Module:
        n = b // 2
        deep = [residual(unit(n, n), unit(n, n, 3)) for _ in range(blocks)]
        return nn.Sequential(beside(nn.Sequential(unit(a, n), *deep), unit(a, n)), unit(b, b))

    def above(n: int, *lower: nn.Module) -> nn.Module:
        path = unit(n, 2 * n, 3, 2), stage(2 * n, 2 * n, 2), *lower, unit(2 * n, n)
        both = beside(nn.Identity(), nn.Sequential(*path, nn.Upsample(scale_factor=2)))
        return nn.Sequential(both, stage(2 * n, n, 1))

    pools = beside(nn.Identity(), *(nn.MaxPool2d(size, 1, size // 2) for size in (5, 9, 13)))
    pyramid = above(64, above(128, unit(256, 128), pools, unit(512, 256)))
    stem = unit(3, 16, 5, 2), unit(16, 32, 3, 2), stage(32, 32, 1), unit(32, 64, 3, 2)
    return nn.Sequential(*stem, stage(64, 64, 2), pyramid, nn.Conv2d(64, 255, 1)), [
        (1, 3, 320, 320)
    ]


def audio() -> Network:
    """Strided and dilated convolutions of a waveform."""
    layers: list[nn.Module] = [nn.Conv1d(1, 32, 7, padding=3)]
    for n in (32, 64, 128):
        for dilation in (1, 3, 9):
            wide = nn.Conv1d(n, n, 7, padding=3 * dilation, dilation=dilation)
            layers.append(residual(nn.LeakyReLU(), wide, nn.LeakyReLU(), nn.Conv1d(n, n, 1)))
        layers.append(nn.Conv1d(n, 2 * n, 8, 4, 2))
    return nn.Sequential(*layers), [(1, 1, 16000)]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        *parts, last = self.projections
        q, k, v = (each(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in parts)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        return last(y.transpose(1, 2).flatten(2))


def transformer(shape: Sequence[int], heads: int, depth: int, causal: bool = False) -> Network:
    width, layers = shape[-1], []
    for _ in range(depth):
        mlp = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        layers += [residual(nn.LayerNorm(width), Attention(width, heads, causal))]
        layers += [residual(nn.LayerNorm(width), *mlp)]
    return nn.Sequential(*layers), [shape]


class Recommender(nn.Module):
    """In the manner of DLRM: bags of embeddings, and the products of all pairs of features."""

    def __init__(self, tables: int, rows: int, width: int) -> None:
        super().__init__()

        def mlp(*sizes: int) -> nn.Module:
            layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(sizes)]
            return nn.Sequential(*itertools.chain(*layers))[:-1]

        self.bags = nn.ModuleList(nn.EmbeddingBag(rows, width, mode="sum") for _ in range(tables))
        self.bottom, self.top = (
            mlp(13, 512, 256, width),
            mlp(width + (tables + 1) ** 2, 512, 256, 1),
        )

    def forward(self, dense: Tensor, ids: Tensor, offsets: Tensor) -> Tensor:
        x = self.bottom(dense).relu()
        z = torch.stack([x, *(bag(ids[i], offsets) for i, bag in enumerate(self.bags))], 1)
        return self.top(torch.cat([x, (z @ z.transpose(1, 2)).flatten(1) / 64], 1))


def recommender() -> Network:
    bags = torch.randint(100_000, (8, 128 * 20)), torch.arange(128) * 20
    return Recommender(8, 100_000, 64), [(128, 13), *bags]


NETWORKS: dict[str, Callable[[], Network]] = {
    "resnet18": lambda: resnet((2, 2, 2, 2), False),
    "resnet50": lambda: resnet((3, 4, 6, 3), True),
    "mobilenet-v2": mobilenet,
    "efficientnet-b0": efficientnet,
    "unet": unet,
    "detector": detector,
    "audio": audio,
    "encoder": lambda: transformer((2, 128, 384), 12, 6),
    "vision-transformer": lambda: transformer((1, 197, 192), 3, 12),
    "decoder": lambda: transformer((1, 256, 512), 8, 4, causal=True),
    "recommender": recommender,
}


def make(
    name: str, batch: int = 1, size: Sequence[int] = ()
) -> tuple[nn.Module, dict[str, np.ndarray]]:
    """A network and its inputs: `batch` times as many, and with `size` as their last extents."""
    torch.manual_seed(0)
    module, given = NETWORKS[name]()
    for each in module.modules():  # so that activations keep a realistic size
        if isinstance(each, nn.BatchNorm2d):
            each.momentum = 1.0
    if any(isinstance(each, nn.BatchNorm2d) for each in module.modules()):
        module(torch.randn(4, *given[0][1:]))
    inputs = [
        x if isinstance(x, Tensor) else torch.randn(batch * x[0], *x[1 : len(x) - len(size)], *size)
        for x in given
    ]
    return module.eval().requires_grad_(False), {f"x{i}": x.numpy() for i, x in enumerate(inputs)}


def export(module: nn.Module, feeds: dict[str, np.ndarray], path: pathlib.Path) -> None:
    """Save it as ONNX."""
    example = tuple(map(torch.from_numpy, feeds.values()))
    torch.onnx.export(module, example, path, input_names=list(feeds), verbose=False)


def export_for_stock(module: nn.Module, feeds: dict[str, np.ndarray], path: pathlib.Path) -> None:
    """Save it in opset 17. Stock's importer takes only the first axis of a later ReduceMean."""
    example = tuple(map(torch.from_numpy, feeds.values()))
    torch.onnx.export(
        module, example, path, input_names=list(feeds), dynamo=False, opset_version=17
    )
