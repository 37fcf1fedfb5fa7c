"""Seeded networks of stock Relay ops, each computed by PyTorch in float64 as it is built."""

import math
import random
from typing import NamedTuple

import torch
from torch.nn import functional
from tvm import relay
from tvm.relay import nn


class Both(NamedTuple):
    expr: relay.Expr
    value: torch.Tensor

    @property
    def channels(self):
        return self.value.shape[1]


ACTIVATIONS = {
    "relu": (nn.relu, torch.relu),
    "relu6": (lambda x: relay.clip(x, 0, 6), functional.relu6),
    "leaky": (lambda x: nn.leaky_relu(x, 0.01), functional.leaky_relu),
    "silu": (lambda x: x * relay.sigmoid(x), functional.silu),
    "tanh": (relay.tanh, torch.tanh),
    "hard swish": (
        lambda x: x * relay.clip(x + relay.const(3.0), 0, 6) / relay.const(6.0),
        functional.hardswish,
    ),
}


class Network:
    """Each public method adds a layer or a block of them to an NCHW image."""

    def __init__(self, seed):
        self.draw, self.numbers = random.Random(seed), torch.Generator().manual_seed(seed)

    def tensor(self, *shape, scale=1.0, mean=0.0):
        value = torch.randn(shape, generator=self.numbers) * scale + mean
        return Both(relay.const(value.numpy()), value.double())

    def input(self, *shape, declared=None):
        return Both(relay.var("x", shape=declared or shape), self.tensor(*shape).value)

    def conv(self, x, outputs=None, size=None, stride=1, groups=1):
        size, outputs = size or self.draw.choice([1, 1, 3, 5]), outputs or self._width()
        dilation, inputs = self.draw.choice([1, 1, 1, 2]), x.channels // groups
        pad = size // 2 * dilation
        weight = self.tensor(outputs, inputs, size, size, scale=1 / (size * math.sqrt(inputs)))
        bias = self.tensor(outputs, scale=0.3)
        y = nn.conv2d(x.expr, weight.expr, stride, pad, dilation, groups, outputs, size)
        right = functional.conv2d(x.value, weight.value, bias.value, stride, pad, dilation, groups)
        return Both(nn.bias_add(y, bias.expr), right)

    def activation(self, x):
        ours, theirs = ACTIVATIONS[self.draw.choice(list(ACTIVATIONS))]
        return Both(ours(x.expr), theirs(x.value))

    def norm(self, x):
        stats = [self.tensor(x.channels, scale=0.2, mean=mean) for mean in (1, 0, 0, 2)]
        gamma, beta, mean, variance = (each.value for each in stats)
        y = nn.batch_norm(x.expr, *(each.expr for each in stats))[0]
        return Both(y, functional.batch_norm(x.value, mean, variance, gamma, beta))

    def plain(self, x):
        return self.activation(self.norm(self.conv(x, stride=self.draw.choice([1, 2]))))

    def residual(self, x):
        y = self.conv(self.activation(self.conv(x, size=3)), x.channels)
        return self.activation(Both(x.expr + y.expr, x.value + y.value))

    def depthwise(self, x, stride=1):
        outputs = x.channels * self.draw.choice([1, 1, 1, 2])
        return self.conv(x, outputs, self.draw.choice([3, 5]), stride, x.channels)

    def inverted(self, x):
        y = self.depthwise(self.activation(self.conv(x, size=1)), self.draw.choice([1, 2]))
        return self.conv(self.activation(y), size=1)

    def excited(self, x):
        mean = Both(nn.global_avg_pool2d(x.expr), x.value.mean((2, 3), keepdim=True))
        gate = self.conv(self.activation(self.conv(mean, size=1)), x.channels, 1)
        y = Both(x.expr * relay.sigmoid(gate.expr), x.value * gate.value.sigmoid())
        return self.conv(y)

    def concat(self, *parts):
        exprs, values = zip(*parts, strict=True)
        return Both(relay.concatenate(exprs, 1), torch.cat(values, 1))

    def pool(self, x, stride=None):
        name, stride = self.draw.choice(["max", "max", "avg"]), stride or self.draw.choice([1, 2])
        more = {"count_include_pad": True} if name == "avg" else {}
        y = getattr(nn, f"{name}_pool2d")(x.expr, 3, stride, padding=1, **more)
        return Both(y, getattr(functional, f"{name}_pool2d")(x.value, 3, stride, 1))

    def inception(self, x):
        first, second = (self.conv(x, size=1) for _ in range(2))
        return self.concat(first, self.conv(second, size=3), self.conv(self.pool(x, 1), size=1))

    def dense(self, x):
        for _ in range(2):
            x = self.concat(x, self.conv(self.activation(self.norm(x))))
        return x

    def shuffled(self, x):
        x = self.conv(x, size=1) if x.channels % 2 else x
        half, (left, right) = (
            x.channels // 2,
            map(Both, relay.split(x.expr, 2, 1), x.value.chunk(2, 1)),
        )
        y = self.concat(left, self.conv(right, half, 1))
        turned = relay.transpose(relay.reshape(y.expr, (0, -4, 2, half, -2)), (0, 2, 1, 3, 4))
        y = Both(relay.reshape(turned, (0, -3, -2)), functional.channel_shuffle(y.value, 2))
        return self.depthwise(y) if self.draw.random() < 0.5 else y

    def padded(self, x):
        y = nn.pad(x.expr, [(0, 0), (0, 0), (0, 1), (2, 1)])
        return self.conv(Both(y, functional.pad(x.value, (2, 1, 0, 1))), stride=2)

    def grouped(self, x):
        return self.conv(self.conv(x, 18, 1), 21, groups=3)

    def spread(self, x):
        size, outputs = self.draw.choice([2, 3, 4]), self._width()
        weight, pad = self.tensor(x.channels, outputs, size, size, scale=0.2), (size - 1) // 2
        y = nn.conv2d_transpose(
            x.expr, weight.expr, (2, 2), (pad, pad), (1, 1), 1, outputs, (size, size)
        )
        return Both(y, functional.conv_transpose2d(x.value, weight.value, None, 2, pad))

    def resized(self, x):
        size = [2 * each for each in x.value.shape[2:]]
        y = relay.image.resize2d(x.expr, size, method="linear")
        return self.conv(Both(y, functional.interpolate(x.value, size, mode="bilinear")))

    def linear(self, x, outputs):
        weight = self.tensor(outputs, x.value.shape[-1], scale=x.value.shape[-1] ** -0.5)
        return Both(nn.dense(x.expr, weight.expr), x.value @ weight.value.T)

    def encoder(self, x):
        """A layer with one head, on [batch, length, width]."""
        width = x.value.shape[-1]
        q, k, v = (self.linear(x, width) for _ in range(3))
        weights = nn.softmax(nn.batch_matmul(q.expr, k.expr))
        y = x.expr + nn.batch_matmul(weights, v.expr, transpose_b=False)
        right = x.value + (q.value @ k.value.mT).softmax(-1) @ v.value
        scale, shift = self.tensor(width), self.tensor(width)
        y = nn.layer_norm(y, scale.expr, shift.expr)
        right = functional.layer_norm(right, [width], scale.value, shift.value)
        return self.linear(self.activation(self.linear(Both(y, right), 2 * width)), width)

    def _width(self):
        return self.draw.choice([4, 6, 16, 22, 40])


#: Those that need no static size come first.
BLOCKS = ["plain", "residual", "inverted", "excited", "pool", "inception", "dense", "grouped"]
BLOCKS += ["shuffled", "padded", "spread", "resized"]
