"""Write the table of ops in docs/onnx.md from the converters: python scripts/onnx_reference.py"""

import collections
import pathlib
from collections.abc import Iterable

import onnx

from tvm_ext.importers.onnx import functions
from tvm_ext.importers.onnx.converters import CONVERTERS, NEWEST_OPSET

PAGE = pathlib.Path(__file__).parents[1] / "docs/onnx.md"
_MARK = "<!-- The rest is written by scripts/onnx_reference.py. -->"


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def page() -> str:
    """The text of the page."""
    first: dict[tuple[str, str], int] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        key = schema.domain, schema.name
        first[key] = min(schema.since_version, first.get(key, schema.since_version))
    rows = collections.defaultdict(list)
    for key, converters in sorted(CONVERTERS.items()):
        for each in reversed(converters):
            if each.is_built_in and each.opsets:
                opsets = sorted({max(each.opsets[0], first.get(key, 1)), each.opsets[-1]})
                row = key[0], " to ".join(map(str, opsets)), _code(each.attributes or ())
                rows[row].append(key[1])
    lines = ["| ops | domain | opsets | attributes |", "|---|---|---|---|"]
    lines += [f"| {' | '.join([_code(names), *row])} |" for row, names in rows.items()]
    others = {name for domain, name in first.keys() - CONVERTERS.keys() if not domain}
    schemas = {name: functions.schema_of("", name, NEWEST_OPSET) for name in others}
    expanded = {name for name, schema in schemas.items() if functions.is_function(schema)}
    parts = [
        PAGE.read_text().partition(_MARK)[0] + _MARK,
        "\n".join(lines),
        f"Expanded from their definitions in the `onnx` package: {_code(expanded)}.",
        f"Standard ops that are refused: {_code(others - expanded)}.",
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
