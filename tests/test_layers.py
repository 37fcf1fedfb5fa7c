"""Imports run one way: tvm_ext, then relay_ops, then topi_ext, and never in a circle."""

import ast
import graphlib
import importlib.util

import pytest

from tests.documents import ROOT

HOSTS = ("tvm.relay", "tvm.relax", "relay_ops.hosts")
PACKAGES = ("topi_ext", "relay_ops", "tvm_ext")
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}


def imports_of(module):
    """The modules that `module` imports anywhere, in functions too."""
    path = FILES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{base}.{each.name}" for each in node.names):
                yield name if name in FILES or base not in FILES else base


@pytest.mark.parametrize(
    ("package", "barred"),
    [
        ("topi_ext", ("relay_ops", "tvm_ext", "tvm.relay", "tvm.relax", "tvm.autotvm")),
        ("topi_ext.builder", ("topi_ext.targets", "topi_ext.reduce", "topi_ext.pool")),
        ("relay_ops", ("tvm_ext",)),
        ("relay_ops.graph", (*HOSTS, "relay_ops.rewrite", "relay_ops.packing")),
        (("relay_ops.rewrite", "relay_ops.packing"), HOSTS),
        ("tvm_ext", ("benchmarks", "tests")),
    ],
)
def test_imports_run_one_way(package, barred):
    found = {name for module in FILES if module.startswith(package) for name in imports_of(module)}
    assert found
    assert {name for name in found if name.startswith(barred)} == set()


def test_no_files_import_each_other_in_a_circle():
    graph = {module: set(imports_of(module)) & set(FILES) for module in FILES}
    assert "relay_ops.host" in graph["relay_ops.op"]
    graphlib.TopologicalSorter(graph).prepare()
