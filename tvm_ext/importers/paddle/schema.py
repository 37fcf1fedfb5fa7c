"""The fields of Paddle's protobuf messages that the importer reads; protobuf skips the others.

Text is declared as bytes and enums as integers, so that a damaged value reaches our own checks.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

#: message -> field -> (number, type). A type that ends in * repeats.
_MESSAGES = {
    "Program": {"blocks": (1, "Block*")},
    "Block": {"variables": (3, "Variable*"), "operations": (4, "Operation*")},
    "Variable": {"name": (1, "bytes"), "type": (2, "VariableType"), "persistable": (3, "bool")},
    "VariableType": {"kind": (1, "int32"), "ragged": (3, "RaggedType")},
    "RaggedType": {"tensor": (1, "TensorType"), "levels": (2, "int32")},
    "TensorType": {"dtype": (1, "int32"), "shape": (2, "int64*")},
    "Operation": {
        "inputs": (1, "Slot*"),
        "outputs": (2, "Slot*"),
        "kind": (3, "bytes"),
        "attributes": (4, "Attribute*"),
    },
    "Slot": {"name": (1, "bytes"), "variables": (2, "bytes*")},
    "Attribute": {
        "name": (1, "bytes"),
        "kind": (2, "int32"),
        "int32": (3, "int32"),
        "float": (4, "float"),
        "text": (5, "bytes"),
        "int32s": (6, "int32*"),
        "floats": (7, "float*"),
        "bool": (10, "bool"),
        "int64": (13, "int64"),
        "int64s": (15, "int64*"),
        "doubles": (16, "double*"),
        "double": (19, "double"),
    },
}
#: The field that holds the value of an attribute, by the attribute's kind.
ATTRIBUTE_FIELDS = {
    0: "int32",
    1: "float",
    2: "text",
    3: "int32s",
    4: "floats",
    6: "bool",
    9: "int64",
    11: "int64s",
    12: "doubles",
    15: "double",
}
#: The kind of variable that is a tensor, with or without LoD.
TENSOR_KIND = 7
_DTYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
}


def dtype_named(code: int, owner: str) -> str:
    """The dtype that Paddle numbers `code`."""
    if code not in _DTYPES:
        raise ValueError(f"{owner} has dtype number {code}, none of {', '.join(_DTYPES.values())}")
    return _DTYPES[code]


def code_of(dtype: str, owner: str) -> int:
    """The inverse of `dtype_named`."""
    codes = {name: code for code, name in _DTYPES.items()}
    if dtype not in codes:
        raise ValueError(f"{owner} has dtype {dtype:.40}, none of {', '.join(codes)}")
    return codes[dtype]


def _message_classes(*names: str) -> list[Any]:
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="paddle_subset.proto")
    for message, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message)
        for name, (number, spelling) in fields.items():
            kind = spelling.removesuffix("*")
            field = declared.field.add(name=name, number=number)
            field.label = field.LABEL_OPTIONAL if kind == spelling else field.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = field_type.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()  # a private one: Paddle may be imported too
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


ProgramMessage, TensorTypeMessage = _message_classes("Program", "TensorType")
