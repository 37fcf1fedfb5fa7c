import re
import subprocess
import sys

import pytest

from topi_ext.targets.cpu import Cpu
from tvm_ext import doctor
from tvm_ext.toolchain import nvidia, targets


def findings():
    return {finding.name: finding for finding in doctor.report()}


def test_finds_the_tools_that_the_tests_need():
    missing = {name: row.detail for name, row in findings().items() if not row.ok}
    assert missing.keys() <= {"CUDA driver", "torch", "xgboost"}, missing


def test_names_the_package_of_each_missing_tool(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    found = findings()
    for name, package in [
        ("C++ compiler", "g++"),
        ("arm compiler", "g++-arm-linux-gnueabihf"),
        ("aarch64 qemu", "qemu-user"),
    ]:
        assert not found[name].ok
        assert f"install the package {package}" in found[name].detail


@pytest.mark.parametrize(
    ("driver", "ok", "advice"),
    [("12.10", False, "update the driver"), ("13.0", True, "exactly"), ("13.10", True, "13.10$")],
)
def test_the_driver_must_run_what_the_toolkit_builds(monkeypatch, driver, ok, advice):
    monkeypatch.setattr(nvidia, "driver_version", lambda: driver)
    monkeypatch.setattr(nvidia, "find_toolkit", lambda: nvidia.Toolkit("nvcc", "13.2", (), ()))
    found = findings()["CUDA driver"]
    assert found.ok == ok and re.search(advice, found.detail)


def test_works_without_tvm_and_fcntl():
    script = (
        "import sys; sys.modules['tvm'] = sys.modules['torch'] = sys.modules['xgboost'] = None\n"
        "sys.modules['fcntl'] = None\n"
        "from tvm_ext.doctor import report\n"
        "for row in report(): print(row.name, row.ok, row.detail)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "TVM False tvm is not installed: pip install" in output
    assert "C++ compiler True" in output


def test_names_the_cost_record():
    assert Cpu.of(targets.resolve(None)).core.family in findings()["cost record"].detail
