"""What the package says and does with each TVM, and with none. This file runs on both TVMs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tvm_ext
from tvm_ext import environment

RELAY_NAMES = ["enabled", "from_onnx", "from_paddle", "from_pytorch"]


def python(code, *options, path=()):
    paths = os.pathsep.join(map(str, [Path(tvm_ext.__file__).parents[1], *path]))
    command = [sys.executable, *options, "-c", code]
    return subprocess.run(
        command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )


def test_names_of_the_other_tvm_say_which_they_need():
    on_relay = environment.installed_ir() == "Relay"
    needed = r"TVM 0\.27 \(pip install apache-tvm\)" if on_relay else r"TVM 0\.19.*xtc-tvm"
    for name in ["relax"] if on_relay else RELAY_NAMES:
        with pytest.raises(ImportError, match=rf"tvm_ext\.{name} needs {needed}.* cannot share"):
            getattr(tvm_ext, name)


@pytest.mark.parametrize(
    ("name", "package"), [("enabled", "xtc-tvm-python-bindings"), ("relax", "apache-tvm")]
)
def test_without_tvm_the_message_says_what_to_install(name, package):
    result = python(f"import tvm_ext; print('imported'); tvm_ext.{name}", "-S")  # no site-packages
    message = result.stderr.splitlines()[-1]
    assert result.stdout == "imported\n"
    assert f"pip install {package}" in message and message.endswith("no TVM is installed")


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(tvm_ext, "from_keras")


def test_entry_points_add_ops_and_a_broken_one_only_warns(tmp_path):
    (tmp_path / "their_ops.py").write_text(
        "from relay_ops import Type, define_op\n"
        "@define_op('their.same')\n"
        "def same(data: Type) -> Type:\n"
        "    return data\n"
    )
    info = tmp_path / "theirs-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tvm_ext.ops]\na = their_typo\nb = their_ops\n")
    code = "import tvm_ext, relay_ops; print(relay_ops.op.registered_ops()['their.same'])"
    result = python(code, path=[tmp_path])
    assert result.stdout == "<Op their.same>\n"
    assert "cannot load the ops of their_typo" in result.stderr
