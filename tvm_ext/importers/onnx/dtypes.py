"""ONNX's element types and tensors, as far as TVM can compute with them."""

import onnx

from relay_ops.graph import nodes
from relay_ops.graph.nodes import Node
from relay_ops.infer_shape import NUMBERS

_NAMES = {"FLOAT": "float32", "DOUBLE": "float64"} | {
    each.upper(): each for each in ("bool", *NUMBERS)
}
#: The dtypes in which elements of 4 bits are held.
NIBBLES = {onnx.TensorProto.INT4: "int8", onnx.TensorProto.UINT4: "uint8"}


def expect_whole_bytes(output: onnx.ValueInfoProto) -> None:
    """Elements of 4 bits can only lie within a model."""
    if output.type.tensor_type.elem_type in NIBBLES:
        raise ValueError(f"output {output.name} has elements of 4 bits, which is not supported")


def dtype_named(element: int | str) -> str:
    """The dtype of an element type, by its number or, as in opset 1, its name."""
    name = element if isinstance(element, str) else onnx.TensorProto.DataType.Name(element)
    if name not in _NAMES:
        raise ValueError(f"the element type {name} is not supported")
    return _NAMES[name]


def element_of(dtype: str) -> int:
    """The inverse of `dtype_named`."""
    return onnx.TensorProto.DataType.Value(next(k for k, v in _NAMES.items() if v == dtype))


def constant_of(tensor: onnx.TensorProto) -> Node:
    """A tensor as a constant. One of 4 bits has a byte for each element, and says so."""
    try:
        if narrow := NIBBLES.get(tensor.data_type):
            node = nodes.const(onnx.numpy_helper.to_array(tensor).astype(narrow))
            node.attributes["bits"] = 4
            return node
        dtype_named(tensor.data_type)
        return nodes.const(onnx.numpy_helper.to_array(tensor))
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"cannot read the tensor {tensor.name!r}: {error}") from None
