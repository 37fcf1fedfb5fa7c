"""Saves small Paddle 3 models next to this file, with what Paddle computes for a few batches.

Run it in an environment of its own, with paddlepaddle==3.3.1. With FLAGS_enable_pir_api=0 and a
folder as its argument, it saves the same models there in the older format.
"""

import json
import pathlib
import sys

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F
from paddle.static import InputSpec

rng = np.random.default_rng(0)


class Recognizer(nn.Layer):
    """A text line's columns go through attention and an LSTM, and each gets a class."""

    spec, batches = (None, 3, 8, None), [(1, 3, 8, 12), (2, 3, 8, 7)]

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2D(3, 8, 3, (2, 1), 1), nn.BatchNorm2D(8), nn.Swish(), nn.AvgPool2D((4, 2))
        )
        self.norm, self.qkv, self.out = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)
        self.drop, self.head = nn.Dropout(0.1), nn.Linear(6, 5)
        self.lstm = nn.LSTM(8, 3, 2, direction="bidirectional")

    def forward(self, x):
        x = self.stem(x).flatten(2).transpose([0, 2, 1])
        qkv = self.qkv(self.norm(x)).reshape([0, -1, 3, 2, 4]).transpose([2, 0, 3, 1, 4])
        shares = self.drop(F.softmax((qkv[0] * 0.5).matmul(qkv[1].transpose([0, 1, 3, 2]))))
        x = x + self.out(shares.matmul(qkv[2]).transpose([0, 2, 1, 3]).reshape([0, -1, 8]))
        scores = F.softmax(self.head(self.lstm(x)[0]), 2)
        return [scores, scores.argmax(2)]


class Classifier(nn.Layer):
    """A shuffled, gated backbone, and a class token."""

    spec, batches = (None, 3, 6, 6), [(1, 3, 6, 6), (3, 3, 6, 6)]

    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2D(3, 8, 3, 2, "SAME"), nn.BatchNorm(8, act="relu")
        self.depthwise, self.gate = nn.Conv2D(4, 4, 3, 1, 1, groups=4), nn.Conv2D(8, 8, 1)
        self.token, self.head = self.create_parameter([1, 1, 8]), nn.Linear(8, 4)

    def forward(self, x):
        a, b = self.norm(self.stem(x)).split(2, 1)
        x, batch = paddle.concat([a, F.relu6(self.depthwise(b))], 1), paddle.shape(x)[0]
        x = x.reshape([batch, 2, 4, 3, 3]).transpose([0, 2, 1, 3, 4]).reshape([batch, 8, 3, 3])
        x = x * F.hardsigmoid(self.gate(F.adaptive_avg_pool2d(x, 1)))
        rows = [self.token.expand([batch, -1, -1]), x.flatten(2).transpose([0, 2, 1])]
        return [F.softmax(self.head(F.gelu(paddle.concat(rows, 1)).mean(1)))]


class Resampling(nn.Layer):
    """Interpolation, transposed convolution and padding."""

    spec, batches = (1, 2, 4, 5), [(1, 2, 4, 5)]

    def __init__(self):
        super().__init__()
        self.up = nn.LayerList(
            [
                nn.Conv2DTranspose(2, 2, 3, 2, [1, 0, 0, 2], output_padding=1, dilation=2),
                nn.Conv2DTranspose(2, 2, 3, 2, "SAME", groups=2),
                nn.Conv2DTranspose(5, 1, 2, 2, data_format="NHWC"),
            ]
        )

    def forward(self, x):
        ways = [
            ("nearest", {"scale_factor": [1.7, 0.6]}),
            ("nearest", {"size": [7, 3]}),
            ("bilinear", {"scale_factor": [1.3, 1.5]}),
            ("bilinear", {"size": [3, 8], "align_mode": 1}),
            ("bilinear", {"size": [1, 7], "align_corners": True}),
            ("bilinear", {"size": [1, 3]}),
            ("bilinear", {"scale_factor": 1.1}),
            ("bilinear", {"scale_factor": [1.1, 1.5]}),
            ("nearest", {"scale_factor": [1.1, 1.4]}),
            ("bilinear", {"size": [3, 2], "data_format": "NHWC"}),
            ("bicubic", {"size": [5, 4]}),
            ("bicubic", {"scale_factor": [1.3, 0.5], "align_corners": True}),
        ]
        return [
            *[F.interpolate(x, mode=mode, **how) for mode, how in ways],
            F.interpolate(x[0:1, 0], [8], mode="linear", data_format="NCW"),
            F.interpolate(x.unsqueeze(1), [3, 2, 4], mode="trilinear", data_format="NCDHW"),
            *[each(x) for each in self.up],
            self.up[0](x[:, :, :2, :2]) + 1,
            F.conv2d_transpose(x, self.up[0].weight, stride=2, output_size=[10, 11]),
            *[F.pad(x, [1, 2, 0, 1], mode) for mode in ("reflect", "replicate", "circular")],
            F.pad(x, [0, 0, 1, 0, 0, 1, 1, 0], value=2.0),
            F.grid_sample(x, x.transpose([0, 2, 3, 1]) / 2, align_corners=False),
            F.pixel_shuffle(x.reshape([1, 8, 1, 5]), 2),
            F.channel_shuffle(x.reshape([1, 8, 1, 5]), 2),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            *F.max_pool2d(x, 2, return_mask=True),
        ]


class Ordinary(nn.Layer):
    """One call of each other op."""

    spec, batches = (2, 4, 3), [(2, 4, 3)]

    def __init__(self):
        super().__init__()
        self.layers = nn.LayerList([nn.GroupNorm(2, 4), nn.InstanceNorm1D(4), nn.PReLU(4)])
        self.table, self.gru = nn.Embedding(4, 2, padding_idx=1), nn.GRU(3, 2)
        self.rnn = nn.SimpleRNN(3, 2, activation="relu")

    def forward(self, x):
        y, ids, size = x.flip([1]), x.argmax(1), x.abs() + 1
        whole, by = (x * 4).astype("int64"), paddle.to_tensor([2, -3, 5])
        unary = [F.mish, F.silu, F.elu, F.softplus, F.softsign, F.log_softmax, F.sigmoid, F.tanh]
        unary += [paddle.erf, paddle.exp, paddle.sin, paddle.cos, paddle.floor, paddle.ceil]
        positive = [paddle.sqrt, paddle.rsqrt, paddle.log, paddle.reciprocal, paddle.square]
        flags = [x < y, x <= y, x > 0, x >= y, x == y, x != y]
        flags += [flags[0].logical_and(flags[2]), flags[0].logical_or(flags[2]).logical_not()]
        stacks = [
            [each(x) for each in [*unary, *self.layers]],
            [each(size) for each in positive],
            [x - y, x / size, x.maximum(y), x.minimum(y), size**y, x**2, paddle.add_n([x, y])],
            [F.leaky_relu(x, 0.3), F.gelu(x, True), F.hardswish(x), x.clip(-1, 0.5), x.cumsum(1)],
            [paddle.where(x > y, x, size), paddle.full_like(x, 3), x.roll([1, -1], [1, 2])],
            [F.dropout(x, 0.25, training=False, mode="downscale_in_infer"), paddle.assign(x)],
            [x[:, :1].expand_as(x), x[:1].tile([2, 1, 1]), F.normalize(x), x + paddle.ones([3])],
            [x.sum(1), x.mean(1), x.max(1), x.min(1), x.prod(1), *x.unbind(1), *x.unstack(1)],
            [whole // by, whole % by, whole + paddle.arange(1, 7, 2)],
            [each.astype("int32") for each in flags],
        ]
        return [
            *[paddle.stack(each) for each in stacks],
            *x.split([1, -1], 2),
            *x.topk(2, 1),
            x[:, ::-2, 1:].unsqueeze([0, 2]).squeeze(0),
            x.argmin(),
            x.bmm(y.transpose([0, 2, 1])),
            x.gather(ids[0], 1),
            x.index_select(ids[1], 1),
            x.gather_nd(paddle.to_tensor([[1, -1], [0, 2]])),
            self.table(ids),
            *self.gru(x, sequence_length=paddle.to_tensor([4, 2], "int32")),
            self.rnn(x)[0],
        ]


def described(name, array):
    data = array.ravel().tolist()
    data = [float(f"{each:.7g}") for each in data] if array.dtype.kind == "f" else data
    return {"name": name, "shape": array.shape, "dtype": str(array.dtype), "data": data, "lod": []}


def save(kind, root):
    folder, model = root / f"paddle3_{kind.__name__.lower()}", kind()
    model.eval()
    for name, each in model.state_dict().items():  # biases and statistics of 0 or 1 hide mistakes
        value = rng.uniform(0.2, 0.8, each.shape) * rng.choice([-1, 1], each.shape)
        each.set_value((abs(value) if "variance" in name else value).astype("float32"))
    cases = []
    for shape in kind.batches:
        x = (rng.integers(-24, 24, shape) / 8).astype("float32")
        outputs = [described(f"y{i}", y.numpy()) for i, y in enumerate(model(paddle.to_tensor(x)))]
        cases.append({"inputs": [described("x", x)], "outputs": outputs})
    paddle.jit.save(model, str(folder / "inference"), [InputSpec([*kind.spec], "float32", "x")])
    (folder / "inference.pdiparams.info").unlink(missing_ok=True)
    (folder / "cases.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    for each in (Recognizer, Classifier, Resampling, Ordinary):
        save(each, pathlib.Path(sys.argv[1]) if sys.argv[1:] else pathlib.Path(__file__).parent)
