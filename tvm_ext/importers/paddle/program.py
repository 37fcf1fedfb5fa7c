"""Reads a .pdmodel file into plain data."""

import pathlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from . import schema

#: Protobuf reads no longer message.
_MAX_BYTES = 2**31 - 1
#: How a program starts: with the tag of its first block.
_BLOCK_TAG = b"\n"
#: (position, bytes, what a file with them is)
_SIGNATURES = [
    (4, b"TFL3", "a TensorFlow Lite model"),
    (0, b"\x08", "an ONNX model; use from_onnx"),
    (0, b"PK", "a zip archive, such as a PyTorch checkpoint"),
    (0, b"\x80", "a pickle, such as a training checkpoint; use save_inference_model or jit.save"),
    (0, b"\x89HDF", "an HDF5 file"),
    (0, b"\x1f\x8b", "a gzip archive; unpack it"),
    (0, b"\0\0\0\0", "a parameters file; pass the .json or .pdmodel"),
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the file that it stands for"),
]


@dataclass(frozen=True)
class Variable:
    """A tensor as the program declares it. A negative extent is dynamic."""

    name: str
    shape: Sequence[int]
    dtype_code: int
    levels: int = 0
    persistable: bool = False

    @property
    def dtype(self) -> str:
        """The dtype's name."""
        return schema.dtype_named(self.dtype_code, self.name)


@dataclass(frozen=True)
class Operation:
    """An op, with the variables in each of its slots. An attribute that we cannot read is None."""

    kind: str
    inputs: Mapping[str, Sequence[str]]
    outputs: Mapping[str, Sequence[str]]
    attributes: Mapping[str, Any]
    #: The major release of Paddle whose format it came in, and whose rules it follows.
    release: int = 2


@dataclass(frozen=True)
class Program:
    """The ops of a model in order, and the names of its inputs and outputs."""

    variables: Mapping[str, Variable]
    operations: Sequence[Operation]
    inputs: Sequence[str]
    outputs: Sequence[str]
    #: The kinds of ops in the bodies of loops and branches.
    nested_kinds: Sequence[str] = ()

    @property
    def parameters(self) -> list[Variable]:
        """The variables of the parameters file, in its order."""
        return [each for _, each in sorted(self.variables.items()) if each.persistable]


def read_program(path: pathlib.Path) -> Program:
    """The program in a .pdmodel file."""
    main, *nested = _parse(path).blocks
    operations = list(map(_operation, main.operations))
    tensors = [_variable(each) for each in main.variables if each.type.kind == schema.TENSOR_KIND]
    program = Program(
        {each.name: each for each in tensors},
        [each for each in operations if each.kind not in ("feed", "fetch")],
        _ports([(op, op.outputs.get("Out", ())) for op in operations if op.kind == "feed"]),
        _ports([(op, op.inputs.get("X", ())) for op in operations if op.kind == "fetch"]),
        [_text(each.kind) for block in nested for each in block.operations],
    )
    if not program.outputs:
        raise ValueError(f"{path} has no outputs: it is damaged, or not an inference model")
    return program


def _parse(path: pathlib.Path) -> Any:
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(32)
    if not head:
        raise ValueError(f"{path} is empty")
    if not head.startswith(_BLOCK_TAG) or size > _MAX_BYTES:
        guesses = (what for at, magic, what in _SIGNATURES if head.startswith(magic, at))
        guess = next(guesses, None)
        raise ValueError(f"{path} is not a Paddle model" + (f": it seems {guess}" if guess else ""))
    if size < (needed := _end_of_first_block(head)):
        raise ValueError(f"{path} is truncated: it has {size} bytes of at least {needed}")
    try:
        return schema.ProgramMessage.FromString(path.read_bytes())
    except DecodeError:
        raise ValueError(f"{path} is truncated, damaged or not a Paddle model") from None


def _end_of_first_block(head: bytes) -> int:
    """Protobuf does not say why it fails; the varint after the first tag tells a cut file."""
    length = 0
    for index, byte in enumerate(head[1:6]):
        length |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return index + 2 + length
    return length + 2


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace").replace("\0", r"\x00")


def _variable(message: Any) -> Variable:
    ragged = message.type.ragged
    shape, dtype = tuple(ragged.tensor.shape), ragged.tensor.dtype
    return Variable(_text(message.name), shape, dtype, ragged.levels, message.persistable)


def _operation(message: Any) -> Operation:
    inputs, outputs = (
        {_text(slot.name): list(map(_text, slot.variables)) for slot in slots if slot.variables}
        for slots in (message.inputs, message.outputs)
    )
    attributes = {_text(each.name): _attribute(each) for each in message.attributes}
    return Operation(_text(message.kind), inputs, outputs, attributes)


def _attribute(message: Any) -> Any:
    if message.kind not in schema.ATTRIBUTE_FIELDS:
        return None
    value = getattr(message, schema.ATTRIBUTE_FIELDS[message.kind])
    if isinstance(value, bytes):
        return _text(value)
    return value if isinstance(value, int | float) else list(value)


def _ports(ends: Sequence[tuple[Operation, Sequence[str]]]) -> list[str]:
    """The variables of feed or fetch ops, in the order of their columns."""
    for operation, names in ends:
        if len(names) != 1 or not isinstance(operation.attributes.get("col"), int):
            raise ValueError(f"a {operation.kind} op is damaged: it needs a variable and a column")
    return [names[0] for _, names in sorted(ends, key=lambda end: end[0].attributes["col"])]
