"""Seeded ONNX graphs, made of the patterns that the pipeline rewrites and of their near misses.

Each block reads any earlier values, so inputs are shared. A value is *exact* while every runtime
must give it bit for bit; only such values are rounded or compared.
"""

import dataclasses

import numpy as np
from onnx import TensorProto, helper, numpy_helper

LOWEST = float(np.finfo("float32").min)


@dataclasses.dataclass
class Value:
    name: str
    shape: tuple
    exact: bool = False


class Maker:
    """All values between blocks are images [batch, channels, height, width]."""

    def __init__(self, seed):
        self.rng, self.nodes, self.weights, self.outputs = np.random.default_rng(seed), [], [], []
        #: What the inputs are like. Runtimes differ on NaN in maxima, so not all blocks take it.
        self.mode = self.pick("plain", "plain", "whole", "offset", "spoilt")
        self.dynamic = self.pick((), (), (0,), (0, 2, 3), (3,))
        shape = (
            self.pick(1, 2, 3),
            self.pick(1, 3, 4, 8, 16, 18, 32),
            self.pick(1, 5, 12),
            self.pick(4, 7, 14),
        )
        self.feeds = {name: self.data(shape) for name in "xz"}
        self.values = [Value(name, shape, True) for name in self.feeds]
        blocks = BLOCKS if self.mode != "spoilt" else [x for x in BLOCKS if x not in DROP_NAN]
        for _ in range(self.rng.integers(2, 7)):
            source = self.values[-1] if self.chance(0.7) else self.pick(*self.values)
            self.values.append(self.pick(*blocks)(self, source))
        self.outputs += [x for x in self.values[2:-1] if self.chance(0.2)] + self.values[-1:]

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, share=0.5):
        return self.rng.random() < share

    def data(self, shape):
        values = self.rng.normal(size=shape).astype("float32")
        if self.mode == "spoilt" and self.chance(0.8):
            values.flat[self.rng.integers(values.size)] = self.pick(np.nan, np.inf, -np.inf)
        return {"whole": (values * 9).round(), "offset": values + 1000}.get(self.mode, values)

    def const(self, values, dtype="float32"):
        self.weights.append(
            numpy_helper.from_array(np.asarray(values, dtype), f"w{len(self.weights)}")
        )
        return self.weights[-1].name

    def op(self, kind, *inputs, **attributes):
        """An input is a value, a name, a list of integers, or floats."""
        names = [
            getattr(x, "name", x)
            if isinstance(x, Value | str)
            else self.const(x, "int64" if isinstance(x, list) else "float32")
            for x in inputs
        ]
        self.nodes.append(helper.make_node(kind, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def drawn(self, *shape, scale=1.0):
        return self.rng.normal(size=shape) * scale

    def like(self, x):
        return self.pick(*(each for each in self.values if each.shape == x.shape))

    def centred(self, x):
        """Layers on a large mean are noisy in any runtime."""
        return self.op("Sub", x, 1000.0) if self.mode == "offset" and x.name in self.feeds else x

    def model(self):
        declared = [
            helper.make_tensor_value_info(
                name,
                TensorProto.FLOAT,
                [f"d{at}" if at in self.dynamic else n for at, n in enumerate(x.shape)],
            )
            for name, x in self.feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(x.name) for x in self.outputs]
        graph = helper.make_graph(self.nodes, "random", declared, results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def convolution(m, x):
    batch, channels, height, width = x.shape
    groups, outputs = m.pick((1, m.pick(1, 4, 16, 19, 32)), (1, channels), (channels, channels))
    size, stride = m.pick(1, 3, 3), m.pick(1, 1, 2)
    data, pads = m.centred(x), [size // 2] * 4
    if m.chance(0.3):
        data = m.op(m.pick("Mul", "Div", "Add"), data, 1 + m.rng.random((channels, 1, 1)))
    if m.chance(0.3):
        data, pads = m.op("Pad", data, [0, 0, *pads[:2]] * 2, m.pick(0.0, 0.0, 1.0)), [0] * 4
    weight = m.drawn(
        outputs, channels // groups, size, size, scale=(groups / channels) ** 0.5 / size
    )
    bias = [m.drawn(outputs)] if m.chance() else []
    y = m.op("Conv", data, weight, *bias, group=groups, pads=pads, strides=[stride] * 2)
    if m.chance(0.4):
        y = m.op("BatchNormalization", y, *m.drawn(3, outputs), 0.5 + m.rng.random(outputs))
    return Value(y, (batch, outputs, -(-height // stride), -(-width // stride)))


def dense(m, x):
    """Along the channels. Its scale may run along another axis."""
    outputs = m.pick(3, 16, x.shape[1])
    rows = m.op("Transpose", m.centred(x), perm=[0, 2, 3, 1])
    y = m.op("MatMul", rows, m.drawn(x.shape[1], outputs, scale=x.shape[1] ** -0.5))
    for _ in range(m.rng.integers(3)):
        shape = m.pick(
            (), (outputs,), (1, 1, 1, outputs), () if 3 in m.dynamic else (x.shape[3], 1)
        )
        operands = [y, 1 + m.rng.random(shape)]
        kind = m.pick("Add", "Sub", "Mul", "Div")
        y = m.op(kind, *(operands[::-1] if kind != "Div" and m.chance(0.3) else operands))
    return Value(m.op("Transpose", y, perm=[0, 3, 1, 2]), (x.shape[0], outputs, *x.shape[2:]))


def activation(m, x):
    data = m.centred(x)
    other = data if m.chance(0.8) else m.centred(m.like(x))
    near = m.pick(1, 1, 1.1)
    forms = [
        lambda: m.op(
            m.pick("Relu", "Tanh", "Sigmoid", "HardSwish", "LeakyRelu", "HardSigmoid"), data
        ),
        lambda: m.op("Mul", other, m.op("Sigmoid", m.op("Mul", data, near))),
        lambda: m.op(
            "Mul",
            m.op("Mul", other, m.op("Add", m.op("Erf", m.op("Div", data, 2**0.5)), near)),
            0.5,
        ),
        lambda: m.op(
            "Div", m.op("Mul", other, m.op("Clip", m.op("Add", data, 3.0), 0.0, 6.0 * near)), 6.0
        ),
        lambda: m.op("Min", m.op("Max", data, -0.5), m.pick(1.0, -1.0)),
    ]
    return Value(m.pick(*forms)(), x.shape)


def arithmetic(m, x):
    other = m.like(x)
    y = m.op(m.pick("Add", "Add", "Sub", "Mul"), m.centred(x), m.centred(other))
    return Value(y, x.shape)


def rounding(m, x):
    """A chain of constants whose order counts, and then a step."""
    if not x.exact:
        x = m.pick(*m.values[:2])
    y = x
    for _ in range(m.rng.integers(1, 4)):
        kind = m.pick("Add", "Sub", "Mul", "Div")
        y = m.op(
            kind, y, m.pick(0.1, 3.0, 0.7, 0.5, 7.0, 12582912.0 if kind in ("Add", "Sub") else 49.0)
        )
    if m.mode == "whole" and m.chance(0.3):
        y = m.op(
            "Div",
            m.op("Conv", x, m.rng.integers(-3, 4, (x.shape[1], x.shape[1], 1, 1))),
            m.pick(3.0, 7.0, 49.0),
        )
    scale, zero = m.const(m.pick(0.2, 6.0, 0.25)), m.const(m.pick(0, 7), m.pick("int8", "uint8"))
    steps = [
        lambda: m.op(m.pick("Floor", "Ceil", "Round"), y),
        lambda: m.op("Cast", m.op("GreaterOrEqual", y, 1.0), to=TensorProto.FLOAT),
        lambda: m.op("DequantizeLinear", m.op("QuantizeLinear", y, scale, zero), scale, zero),
    ]
    m.outputs.append(Value(m.pick(*steps[: 2 if m.mode == "spoilt" else 3])(), x.shape, True))
    return Value(m.op("Neg", m.centred(x)), x.shape, True)


def quantized(m, x):
    """Small whole numbers and scales, so that float sums are exact, and ties are common."""

    def through_bytes(data, scale):
        settings = m.const(scale), m.const(m.pick(0, 100), "uint8")
        return m.op("DequantizeLinear", m.op("QuantizeLinear", data, *settings), *settings)

    x, size = x if x.exact else m.values[0], m.pick(1, 3)
    data, channels = through_bytes(m.centred(x), m.pick(0.25, 1.0, 3.0)), x.shape[1]
    groups = m.pick(1, channels)
    steps = m.const(m.rng.integers(-4, 5, (channels, channels // groups, size, size)), "int8")
    y = m.op("Conv", data, m.op("DequantizeLinear", steps, 0.5), group=groups, pads=[size // 2] * 4)
    y = through_bytes(m.op("Relu", y) if m.chance() else y, m.pick(3.0, 7.0, 0.5))
    return Value(
        through_bytes(m.op("Add", y, data), m.pick(6.0, 2.0)) if m.chance() else y, x.shape, True
    )


def pool(m, x):
    data, (batch, channels, height, width) = m.centred(x), x.shape
    if m.chance(0.3):
        pooled = m.op("ReduceMean", data, [2, 3]) if m.chance() else m.op("GlobalAveragePool", data)
        gated = m.chance(0.7)
        y = m.op("Mul", data, m.op("Tanh", pooled)) if gated else pooled
        return Value(y, x.shape if gated else (batch, channels, 1, 1))
    stride, pads, kind = m.pick(1, 2), [1] * 4, m.pick("MaxPool", "AveragePool")
    if m.chance(0.3):
        data, pads = m.op("Pad", data, [0, 0, 1, 1] * 2), [0] * 4
    y = m.op(kind, data, kernel_shape=[3, 3], pads=pads, strides=[stride] * 2)
    return Value(y, (batch, channels, -(-height // stride), -(-width // stride)))


def channels(m, x):
    """Joins, cuts and shuffles."""
    parts = [each for each in m.values if each.shape[2:] == x.shape[2:]]
    parts = [x, *(m.pick(*parts) for _ in range(m.pick(1, 2)))]
    y, count = m.op("Concat", *map(m.centred, parts), axis=1), sum(each.shape[1] for each in parts)
    if count % 2 == 0 and m.chance():
        sizes = m.op("Concat", [0, 2, count // 2], m.op("Shape", y, start=2), axis=0)
        turned = m.op("Transpose", m.op("Reshape", y, sizes), perm=[0, 2, 1, 3, 4])
        y = m.op("Reshape", turned, m.op("Shape", y))
    if m.chance():
        start, step = m.pick(0, 1), m.pick(1, 1, 2)
        y, count = m.op("Slice", y, [start], [count], [1], [step]), len(range(start, count, step))
    return Value(y, (x.shape[0], count, *x.shape[2:]))


def norm(m, x):
    """Its two statistics may be over different axes."""
    axes = m.pick([1], [3], [2, 3])
    centred = (
        m.op("Sub", m.centred(x), m.op("ReduceMean", m.centred(x), axes))
        if m.chance()
        else m.centred(x)
    )
    square = m.op("Pow", centred, 2.0) if m.chance() else m.op("Mul", centred, centred)
    spread = m.op("Add", m.op("ReduceMean", square, axes if m.chance(0.8) else [1]), 0.01)
    y = m.op("Div", centred, m.op("Sqrt", spread))
    return Value(
        m.op("Add", m.op("Mul", y, m.drawn(x.shape[1], 1, 1)), 0.5) if m.chance() else y, x.shape
    )


def attention(m, x):
    """The channels are heads. Its mask adds, selects, does both, or is not low enough to fuse."""
    query, key, value = (m.centred(each) for each in (x, m.like(x), m.like(x)))
    scores = m.op("MatMul", query, m.op("Transpose", key, perm=[0, 1, 3, 2]))
    scores = m.op(
        m.pick("Mul", "Div"), scores, m.pick(0.05, -0.02, 0.01) if m.mode == "whole" else 0.9
    )
    square = m.op("Shape", scores, start=2)
    ones = m.op("ConstantOfShape", square, value=numpy_helper.from_array(np.ones(1, "float32")))
    seen = m.op("Greater", m.op("Trilu", ones, m.const(m.pick(0, 0, 1), "int64"), upper=0), 0.5)
    for selects in m.pick([], [True], [False], [True, False], [False, True]):
        low = m.pick(LOWEST, -np.inf, -30.0)
        masked = m.op("Where", seen, scores if selects else 0.0, low)
        scores = masked if selects else m.op("Add", scores, masked)
    return Value(m.op("MatMul", m.op("Softmax", scores, axis=m.pick(3, 3, 3, 2)), value), x.shape)


def resize(m, x):
    if x.shape[2] * x.shape[3] > 200:
        return arithmetic(m, x)
    y = m.op("Resize", m.centred(x), "", (1.0, 1.0, 2.0, 2.0), mode=m.pick("nearest", "linear"))
    return Value(y, (*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]))


BLOCKS = [
    convolution,
    convolution,
    dense,
    activation,
    arithmetic,
    rounding,
    quantized,
    pool,
    channels,
    norm,
    attention,
    resize,
]
DROP_NAN = (activation, quantized, pool, resize)
