"""Write docs/operators.md from the definitions: python scripts/operator_reference.py"""

import inspect
import pathlib
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import relay_ops
from relay_ops.op import OMITTED, Op, registered_ops

PAGE = pathlib.Path(__file__).parents[1] / "docs/operators.md"

_FAMILIES = {
    "Convolution": "conv",
    "Products": "matmul",
    "Quantized weights": "quantize",
    "Norms": "norm",
    "Attention": "attention",
    "Resizing": "resize",
    "Pooling": "pool",
    "Slice and split": "copy",
    "Sequences": "ragged",
}

_INTRODUCTION = """\
# Operators

<!-- Written by scripts/operator_reference.py from the docstrings. Edit those, then run it. -->

Each function of `relay_ops` takes graph expressions and adds ops to the graph, in Relay or in
[Relax](relax.md). "(Tensor)" marks an expression. [Semantics](semantics.md) has the rules for edge
cases, and [Ragged tensors](ragged.md) those for offsets."""

_IR_OPS = """\
## Ops in the IR

These are the names in a printed module. The contents of an input in bold decide the output's shape.
The last column lists the targets with a schedule of their own; any other gets the default one.
[Extending](extending.md#define_op) explains the kinds of fusion."""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _parse(function: Callable[..., Any]) -> tuple[str, list[tuple[str, str]]]:
    """A docstring's description, and its (names, meaning) pairs."""
    text = (inspect.getdoc(function) or "").replace("``", "`")
    description, _, parameters = text.partition("\n\nParameters\n----------\n")
    entries = (line.partition(" : ") for line in re.sub(r"\n +", " ", parameters).splitlines())
    return description, [(_code(names.split(", ")), meaning) for names, _, meaning in entries]


def _signature(function: Callable[..., Any]) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return f"relay_ops.{function.__name__}{bare}"


def _section(function: Callable[..., Any]) -> str:
    description, parameters = _parse(function)
    parts = [f"### `{function.__name__}`", f"`{_signature(function)}`", description]
    return "\n\n".join([*parts, _table(["parameter", "meaning"], parameters)])


def _row(op: Op) -> list[str]:
    inputs = zip(op.inputs, op.reads_values, strict=True)
    schedules = op.implementation.schedules if op.implementation else {}
    return [
        f"`{op.name}`",
        " ".join(_parse(op.rule)[0].partition("\n\n")[0].split()),
        ", ".join(f"**`{name}`**" if is_read else f"`{name}`" for name, is_read in inputs),
        _code(name for name in op.attributes if name != OMITTED),
        op.fusion,
        ", ".join(target for target, schedule in schedules.items() if schedule),
    ]


def page() -> str:
    """The text of the reference."""
    public = list(filter(inspect.isfunction, map(vars(relay_ops).get, relay_ops.__all__)))
    families = {
        title: [each for each in public if each.__module__.startswith(f"relay_ops.ops.{module}.")]
        for title, module in _FAMILIES.items()
    }
    index = [
        (title, ", ".join(f"[`{each.__name__}`](#{each.__name__})" for each in functions))
        for title, functions in families.items()
    ]
    parts = [_INTRODUCTION, _table(["family", "functions"], index)]
    for title, functions in families.items():
        parts += [f"## {title}", *map(_section, functions)]
    built_in = [op for name, op in sorted(registered_ops().items()) if name.startswith("ext.")]
    header = ["op", "result", "inputs", "attributes", "fusion", "schedules"]
    return "\n\n".join([*parts, _IR_OPS, _table(header, map(_row, built_in))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
