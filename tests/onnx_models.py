"""Writing small ONNX models, and their results on ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

onnxruntime.set_default_logger_severity(3)

#: A node test of ONNX whose expected values contradict both PyTorch and ONNX Runtime.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def parse(text, opset=20, **weights):
    """A model from a graph in ONNX's text form. The domain `my` is there for custom ops."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "my": 1]> {text}')
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def on_runtime(model, feeds, optimized=True):
    """The outputs of a model, or of a model file."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    assert [(each.dtype, each.shape) for each in got] == [(each.dtype, each.shape) for each in want]
    for index, (mine, theirs) in enumerate(zip(got, want, strict=True)):
        if mine.dtype.kind == "f":
            np.testing.assert_allclose(mine, theirs, rtol, atol, err_msg=f"output {index}")
        else:
            np.testing.assert_array_equal(mine, theirs, err_msg=f"output {index}")
