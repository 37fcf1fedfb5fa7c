"""Why a node cannot be converted. What a converter does not state that it honours is refused."""

from collections.abc import Collection, Sequence

import onnx

from relay_ops.graph.nodes import Node
from relay_ops.infer_shape import Type
from topi_ext.scalar import known

from .. import tensors
from .converters import Converter
from .dtypes import element_of
from .functions import schema_of

#: A hint of opset 1 on reusing memory. It changes no value.
_HARMLESS = {"consumed_inputs"}


def objection(converter: Converter, node: onnx.NodeProto, domain: str, opset: int) -> str:
    """What of `node` lies outside the declaration of `converter`; "" if nothing does."""
    opsets = converter.opsets
    if opsets is not None and opset not in opsets:
        schema = schema_of(domain, node.op_type, opset)
        unchanged = schema is not None and schema.since_version <= opsets[-1] < opset
        if not unchanged:
            return f"opset {opset} is not supported, only {opsets[0]} to {opsets[-1]}"
    read = len(node.input) if converter.inputs is None else converter.inputs
    if extra := [at for at, name in enumerate(node.input) if name and at >= read]:
        return f"input {extra[0]} is not supported"
    return "" if converter.attributes is None else strangers(node, converter.attributes)


def strangers(node: onnx.NodeProto, honoured: Collection[str]) -> str:
    """A message that names the attributes of `node` that are not `honoured`; "" if all are."""
    names = sorted({each.name for each in node.attribute} - {*honoured, *_HARMLESS})
    return f"the attribute {', '.join(names)} is not supported" if names else ""


def expect_form(node: onnx.NodeProto, schema: onnx.defs.OpSchema) -> None:
    """`node` has the inputs, and the types of attributes, that ONNX prescribes."""
    given = list(node.input)
    while given and not given[-1]:
        given.pop()
    if len(given) > schema.max_input:
        raise ValueError(f"it takes at most {schema.max_input} inputs, not {len(given)}")
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    for at, formal in enumerate(schema.inputs[: max(schema.min_input, len(given))]):
        # Resize-11 requires two inputs that exporters leave out.
        if formal.option != optional and not any(given[at : at + 1]) and schema.name != "Resize":
            raise ValueError(f"the input {formal.name} is missing")
    for each in node.attribute:
        formal = schema.attributes.get(each.name)
        if formal is not None and int(formal.type) != each.type:
            raise ValueError(f"the attribute {each.name} must be of type {formal.type.name}")


def type_proto(value: Node | None) -> onnx.TypeProto:
    """The type of a tensor in ONNX's terms; an empty one for anything else."""
    found = value and value.type
    if not isinstance(found, Type):
        return onnx.TypeProto()
    sizes = [each if known(each) else None for each in found.shape]
    return onnx.helper.make_tensor_type_proto(element_of(found.dtype), sizes)


def explained(error: Exception, inputs: Sequence[Node | None]) -> str:
    """The cause of a converter's failure. A user's may refuse with any type of exception."""
    if isinstance(error, ValueError | TypeError) and not isinstance(error, RuntimeError):
        return str(error)
    types = [
        f"{tensors.dtype(each)}{tensors.shown(tensors.shape(each))}"
        for each in inputs
        if each is not None and isinstance(each.type, Type)
    ]
    detail = (str(error).strip().splitlines() or [type(error).__name__])[-1]
    return f"it does not take these attributes with inputs of {', '.join(types)} ({detail:.200})"
