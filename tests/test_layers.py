"""Imports run one way: tvm_ext, then relay_ops, then topi_ext, which knows no graph IR."""

import ast

import pytest

from tests.documents import ROOT


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield from (f"{node.module}.{each.name}" for each in node.names)


@pytest.mark.parametrize(
    ("package", "barred"),
    [
        ("topi_ext", ("relay_ops", "tvm_ext", "tvm.relay", "tvm.relax", "tvm.autotvm")),
        ("relay_ops", ("tvm_ext", "tvm.relax")),
        ("tvm_ext", ("benchmarks", "tests")),
    ],
)
def test_imports_run_one_way(package, barred):
    found = {name for path in (ROOT / package).rglob("*.py") for name in imports_of(path)}
    assert "tvm.te" in found
    assert {name for name in found if name.startswith(barred)} == set()
