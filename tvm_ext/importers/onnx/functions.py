"""Nodes that stand for a function: one of the model's own, or an op that ONNX defines as one."""

import functools
from collections.abc import Sequence

import onnx
import onnx.inliner

_DOMAIN = "tvm_ext.function"


@functools.cache
def schema_of(domain: str, op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    """What the installed onnx package says of an op; None if it knows no such op or opset."""
    if not domain and opset > onnx.defs.onnx_opset_version():
        return None
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None


def is_function(schema: onnx.defs.OpSchema | None) -> bool:
    """Whether ONNX defines an op in terms of others."""
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def definition(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, types: Sequence[onnx.TypeProto]
) -> onnx.FunctionProto:
    """The function that `node` stands for, on inputs of `types`."""
    if not schema.has_context_dependent_function:
        function = onnx.FunctionProto.FromString(
            schema.get_function_with_opset_version(max(schema.function_opset_versions))
        )
    else:
        function = onnx.FunctionProto.FromString(
            schema.get_context_dependent_function_with_opset_version(
                max(schema.context_dependent_function_opset_versions),
                node.SerializeToString(),
                [each.SerializeToString() for each in types],
            )
        )
    if not function.node:
        raise ValueError("ONNX does not define it for these inputs and attributes")
    defaults = (each.default_value for each in schema.attributes.values())
    function.attribute_proto.extend(each for each in defaults if each.name)
    return function


def body(function: onnx.FunctionProto, node: onnx.NodeProto) -> onnx.GraphProto:
    """The graph of a call of `function`. It takes the inputs that `node` has, in their order."""
    call, renamed = onnx.NodeProto(), onnx.FunctionProto()
    call.CopyFrom(node)
    renamed.CopyFrom(function)
    call.domain = renamed.domain = _DOMAIN
    call.overload = renamed.overload = ""
    call.input[:] = [name and f"input {at}" for at, name in enumerate(node.input)]
    call.output[:] = [name and f"output {at}" for at, name in enumerate(node.output)]
    given = {each.name for each in call.attribute}
    call.attribute.extend(each for each in function.attribute_proto if each.name not in given)
    inputs, outputs = (
        [onnx.helper.make_empty_tensor_value_info(name) for name in names if name]
        for names in (call.input, call.output)
    )
    model = onnx.helper.make_model(
        onnx.helper.make_graph([call], "call", inputs, outputs),
        functions=[renamed],
        opset_imports=[*function.opset_import, onnx.helper.make_opsetid(_DOMAIN, 1)],
    )
    return onnx.inliner.inline_local_functions(model).graph
