"""The built-in networks, with seeded random weights."""

import math

import numpy as np
import onnx
import onnx.parser

_GRAPH = """
<ir_version: 8, opset_import: ["": 18]>
demo (float[1, 3, 160, 160] image) => (float[1, 10] scores)
<int64[1] one = {1}, int64[1] last = {-1}, int64[1] width = {3}>
{
    stem = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, stem_weight)
    active = Relu (stem)
    pooled = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (active)
    left, right = Split <axis = 1, num_outputs = 2> (pooled)
    smooth = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (left)
    near = MaxPool <kernel_shape = [5, 5], pads = [2, 2, 2, 2]> (right)
    far = MaxPool <kernel_shape = [9, 9], pads = [4, 4, 4, 4]> (right)
    pyramid = Concat <axis = 1> (smooth, near, far)
    mixed = Conv (pyramid, mix_weight)
    inner = Slice (mixed, one, last, width)
    summary = GlobalAveragePool (inner)
    features = Flatten (summary)
    scores = Gemm <transB = 1> (features, head_weight)
}
"""
_WEIGHTS = {"stem_weight": (32, 3, 3, 3), "mix_weight": (32, 48, 1, 1), "head_weight": (10, 32)}


def _resnet18() -> tuple[str, dict[str, tuple[int, ...]]]:
    """The graph and its weights' shapes. Batch norms would be folded away, so there are none."""
    lines: list[str] = []
    weights: dict[str, tuple[int, ...]] = {}

    def conv(name: str, data: str, inputs: int, outputs: int, size: int, stride: int) -> str:
        weights[f"{name}_weight"], weights[f"{name}_bias"] = (
            (outputs, inputs, size, size),
            (outputs,),
        )
        geometry = f"strides = {[stride] * 2}, pads = {[size // 2] * 4}"
        lines.append(f"[{name}] {name} = Conv <{geometry}> ({data}, {name}_weight, {name}_bias)")
        return name

    def relu(data: str) -> str:
        lines.append(f"{data}_active = Relu ({data})")
        return f"{data}_active"

    x, inputs = relu(conv("stem", "image", 3, 64, 7, 2)), 64
    lines.append(f"x = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = {[1] * 4}> ({x})")
    x = "x"
    for block, width in enumerate((64, 64, 128, 128, 256, 256, 512, 512)):
        name, stride = f"block{block}", width // inputs
        y = relu(conv(f"{name}_first", x, inputs, width, 3, stride))
        y = conv(f"{name}_second", y, width, width, 3, 1)
        x = conv(f"{name}_shortcut", x, inputs, width, 1, stride) if stride > 1 else x
        lines.append(f"{name} = Add ({y}, {x})")
        x, inputs = relu(name), width
    lines += [f"summary = GlobalAveragePool ({x})", "features = Flatten (summary)"]
    lines += ["[head] scores = Gemm <transB = 1> (features, head_weight)"]
    heading = '<ir_version: 8, opset_import: ["": 18]> resnet18 (float[1, 3, 224, 224] image)'
    graph = f"{heading} => (float[1, 1000] scores) {{ {' '.join(lines)} }}"
    return graph, weights | {"head_weight": (1000, inputs)}


#: The small one has the blocks in which pools, slices and splits matter.
NETWORKS = {"small": lambda: (_GRAPH, _WEIGHTS), "resnet18": _resnet18}


def built_in(name: str = "small") -> onnx.ModelProto:
    """One of `NETWORKS`."""
    graph, weights = NETWORKS[name]()
    model, random = onnx.parser.parse_model(graph), np.random.default_rng(0)
    for key, shape in weights.items():
        weight = random.normal(scale=math.prod(shape[1:]) ** -0.5, size=shape).astype("float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, key))
    return model
