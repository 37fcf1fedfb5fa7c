"""The commands, on Relay."""

import json
import math
import pathlib
import shlex
import subprocess
import sys

import numpy as np
import onnx
import pytest
import tvm

import tvm_ext
from tests.onnx_models import assert_same, floats, on_runtime, parse
from tvm_ext.build import compiling
from tvm_ext.cli import main, network
from tvm_ext.cli.baseline import largest_difference
from tvm_ext.logs.files import Log
from tvm_ext.tuning.subject import Subject

POOL = """g (float[batch, 2, 9, 9] x) => (y) {
    y = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (x) }"""
PLAIN_RUNTIME = """
import sys, numpy, tvm
from tvm.contrib import graph_executor
x = numpy.load("x.npy")
graph = graph_executor.GraphModule(tvm.runtime.load_module("./graph.so")["default"](tvm.cpu()))
graph.run(x=x)
machine = tvm.runtime.relax_vm.VirtualMachine(tvm.runtime.load_module("./vm.so"), tvm.cpu())
numpy.savez("y.npz", graph=graph.get_output(0).numpy(), vm=machine["main"](tvm.nd.array(x)).numpy())
assert not {"tvm_ext", "relay_ops", "topi_ext"} & set(sys.modules)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(POOL), "pool.onnx")


@pytest.fixture
def command(capfd):
    def call(*arguments):
        status = main([*map(str, arguments), "--json"])
        printed = capfd.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    return call


def test_built_in_network_agrees_with_onnx_runtime(command):
    feeds = {"image": floats(1, 3, 160, 160)}
    np.savez("in.npz", **feeds)
    result = command("run", "--inputs", "in.npz", "-o", "out.npz", "--repeat", 1, "--trace", "t")
    assert_same(list(np.load("out.npz").values()), on_runtime(network.built_in(), feeds))
    assert {row["implementation"] for row in result["ops"]} == {
        f"ext.{name}.cpu" for name in ("max_pool", "avg_pool", "slice", "split")
    }
    for row in [result, *result["ops"]]:
        assert row["us"] > 0 and row["stock_us"] > 0 and row["max_difference"] < 1e-4
    peer = result["onnxruntime"]
    assert peer["us"] > 0 and peer["call_us"] > 0 and peer["max_difference"] < 1e-4
    assert {"Conv_0", "MaxPool_0", "Gemm_0"} <= {n for r in result["profile"] for n in r["layers"]}
    events = json.loads(pathlib.Path("t").read_text())["traceEvents"]
    assert [each["dur"] for each in events] == [row["us"] for row in result["profile"]]


def test_text_report_and_progress(capfd):
    assert main(["run", "pool.onnx", "--dim", "batch=3", "--repeat", "1"]) == 0
    printed = capfd.readouterr()
    for part in ("float32[3, 2, 4, 4]", "kernel 3x3, stride 2x2", "difference from stock: 0\n"):
        assert part in printed.out
    assert "MaxPool_0" in printed.out and "difference from ONNX Runtime: 0\n" in printed.out
    assert "Building ... " in printed.err


@pytest.mark.parametrize(
    ("body", "note"),
    [
        ("p = MatMul (a, b) y = Softmax (p)", None),
        ("none = Slice (a, zero, zero) y = Concat <axis = 0> (none, none)", "empty tensors"),
    ],
)
def test_stock_imports_an_onnx_model_itself(command, body, note):
    graph = f"g (float[n, 3] a, float[3, 2] b) => (y) <int64[1] zero = {{0}}> {{ {body} }}"
    onnx.save(parse(graph), "net.onnx")
    result = command("run", "net.onnx", "--repeat", 1)
    if note:
        assert result["stock_us"] is None and note in result["note"]
    else:
        assert result["stock_us"] > 0 and result["max_difference"] < 1e-6


def test_no_stock_builds_once_and_onnx_runtime_is_optional(command, monkeypatch):
    builds, build = [], compiling.build_graph
    monkeypatch.setattr(compiling, "build_graph", lambda *args: builds.append(1) or build(*args))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    onnx.save(parse("g (uint8[2] self) => (y) { y = Add (self, self) }"), "self.ONNX")
    np.savez("in.npz", **{"self": np.int64([1, 2])})
    result = command("run", "self.ONNX", "--no-stock", "--inputs", "in.npz", "-o", "out.npz")
    assert np.load("out.npz")["output_0"].tolist() == [2, 4] and len(builds) == 1
    assert (result["ops"], result["stock_us"], result["onnxruntime"]) == ([], None, None)


def test_paddle_model_runs_on_made_up_sequences(command):
    path = pathlib.Path(__file__).parents[2] / "data/paddle_textcnn/model.pdmodel"
    result = command("run", path, "--repeat", 1)
    assert result["outputs"]["output_0"]["shape"][0] == 8
    assert result["stock_us"] is None and "stock cannot express" in result["note"]
    assert any(row["op"].startswith("sequence_") for row in result["ops"])


def test_libraries_load_without_the_plugin(command):
    static = command("build", "pool.onnx", "--shape", "x=3,2,9,9", "-o", "graph.so")
    dynamic = command("build", "pool.onnx", "-o", "vm.so")
    assert (static["executor"], dynamic["executor"]) == ("graph", "relax_vm")
    np.save("x.npy", floats(3, 2, 9, 9))
    subprocess.run([sys.executable, "-c", PLAIN_RUNTIME], check=True)
    want = on_runtime("pool.onnx", {"x": floats(3, 2, 9, 9)})
    assert_same(list(np.load("y.npz").values()), want * 2)


def test_a_dump_has_each_step_and_each_kernel(command):
    command("build", "pool.onnx", "--dump", "steps")
    texts = {each.name: each.read_text() for each in pathlib.Path("steps").rglob("*.*")}
    assert "pool(" in next(text for name, text in texts.items() if "pack_layers" in name)
    assert {"tir", "s"} <= {name.rpartition(".")[2] for name in texts if "pool" in name}


def test_a_dump_shows_extents_that_are_no_polynomials(command):
    text = "g (float[n] x) => (y) <int64[1] a = {1}, int64[1] b = {5}> { y = Slice (x, a, b) }"
    onnx.save(parse(text), "cut.onnx")
    command("build", "cut.onnx", "--dump", "steps")
    assert "where " in pathlib.Path("steps/00_imported.txt").read_text()


def test_build_for_other_machines(command):
    command("build", "pool.onnx", "--dim", "batch=1", "--target", "llvm -mtriple=aarch64-linux-gnu")
    assert pathlib.Path("pool.so").read_bytes()[18] == 183  # ELF's number for AArch64
    command("build", "pool.onnx", "--dim", "batch=1", "--target", "cuda -arch=sm_90")
    assert b"sm_90" in pathlib.Path("pool.so").read_bytes()


def test_the_printed_lines_load_the_library(capsys):
    assert main(["build", "pool.onnx", "--dim", "batch=1", "-o", "it's.so", "-q"]) == 0
    _, *lines = capsys.readouterr().out.splitlines()
    models = []
    for line in lines:
        exec(line.partition(": ")[2], names := {"tvm": tvm, "tvm_ext": tvm_ext})
        models.append(names["model"])
    x = floats(1, 2, 9, 9)
    models[1].run(x=x)
    want = on_runtime("pool.onnx", {"x": x})
    assert_same([models[0](x), models[1].get_output(0).numpy()], want * 2)


def test_a_failed_link_keeps_the_old_library(monkeypatch, capfd):
    pathlib.Path("pool.so").write_text("old")
    monkeypatch.setenv("CXX", "g++ -lnothere")
    onnx.save(parse("g (float[2] x) => (y) { y = Relu (x) }"), "pool.onnx")
    assert main(["build", "pool.onnx", "-q"]) == 1
    assert "cannot find -lnothere" in capfd.readouterr().err
    assert pathlib.Path("pool.so").read_text() == "old"
    assert sorted(map(str, pathlib.Path().iterdir())) == ["pool.onnx", "pool.so"]


def test_tuning_that_slows_the_whole_model_is_withdrawn(command, monkeypatch):
    def best_index():
        records = tvm_ext.tuning.read_log("log.json")
        return min(records, key=lambda record: record[1].costs[0])[0].config.index

    def tuned(*times):
        monkeypatch.setattr(Subject, "race", lambda *_: times)
        return command("tune", "pool.onnx", "--dim", "batch=1", "--log", "log.json", "--trials", 2)

    assert "kernel=3x3 strides=2x2" in tuned(2, 1)["tasks"][0]["task"]
    log = Log("log.json")
    (default, _), (other, result) = log.records[:2]
    log.append((other, result._replace(costs=(1e-9,))))
    assert tuned(2, 1)["model"]["kept"] and best_index() == other.config.index
    assert not tuned(1, 2)["model"]["kept"] and best_index() == default.config.index
    assert tuned(1, 2)["model"] is None


def test_a_log_of_a_dynamic_model_applies_to_all_its_builds(command, capfd):
    result = command("tune", "pool.onnx", "--log", "log.json", "--trials", 2)
    assert [each["task"].split()[:2] for each in result["tasks"]] == [
        ["ext.max_pool.cpu", "float32[?,2,9,9]"]
    ]
    for flags in ([], ["--dim", "batch=1"]):
        result = command("build", "pool.onnx", *flags, "--log", "log.json")
        assert result["log"] == {"records": 1, "applied": 1}
    onnx.save(parse("g (float[2] x) => (y) { y = Relu (x) }"), "other.onnx")
    assert main(["build", "other.onnx", "--log", "log.json", "-q"]) == 0
    printed = capfd.readouterr()
    assert "Applied 0 of the 1 best records in log.json" in printed.out
    assert printed.err.startswith("tvm-ext: warning: no record of log.json was applied")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.onnx", "absent.onnx: No such file"),
        ("run cut.onnx", "cut.onnx is truncated"),
        ("build text.onnx", "is not an ONNX model"),
        ("run text.pdmodel", "from_paddle: "),
        ("run custom.onnx", "unsupported ONNX ops: my.Op"),
        ("run mismatch.onnx", "Add node 'Add_0': shapes (2) and (3) do not broadcast"),
        ("run pool.onnx --inputs text.onnx", "is not an .npz file"),
        ("run pool.onnx --log absent.json", "there is no tuning log"),
        ("run pool.onnx -o absent/out.npz", "there is no folder absent"),
        ("build pool.onnx -o pool.bin", "ends in .so"),
        ("build pool.onnx --target nonsense", "nonsense"),
        ("build pool.onnx --target 'llvm -mcpu=haswel'", "did you mean haswell?"),
        ("build pool.onnx --shape y=1", "--shape names ['y']"),
        ("build pool.onnx --dim n=1", "named dimensions are ['batch']"),
        ("run pool.onnx -o pool.onnx", "would replace pool.onnx"),
        ("run pool.onnx --inputs text.onnx --trace text.onnx", "would replace text.onnx"),
        ("run pool.onnx -o out --trace ./out", "would replace out"),
        ("build pool.onnx -o link.so", "would replace pool.onnx"),
        ("tune pool.onnx --log pool.onnx", "would replace pool.onnx"),
    ],
)
def test_bad_input_gives_one_line(capfd, arguments, message):
    pathlib.Path("cut.onnx").write_bytes(pathlib.Path("pool.onnx").read_bytes()[:60])
    for name in ("text.onnx", "text.pdmodel"):
        pathlib.Path(name).write_text("not a model")
    onnx.save(parse("g (float[2] x) => (y) { y = my.Op (x) }"), "custom.onnx")
    onnx.save(parse("g (float[2] x, float[3] z) => (y) { y = Add (x, z) }"), "mismatch.onnx")
    pathlib.Path("link.so").symlink_to("pool.onnx")
    assert main([*shlex.split(arguments), "--quiet"]) == 1
    printed = capfd.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1), printed.err
    assert message in printed.err


def test_ops_and_doctor(command):
    targets = {each["op"]: each["targets"] for each in command("ops")}
    assert targets["ext.max_pool"] == {"cpu": "own", "arm_cpu": "own", "cuda": "own"}
    assert targets["ext.is_empty"]["cpu"] == "default"
    assert {each["name"]: each["ok"] for each in command("doctor")}["TVM"]


def test_help_imports_nothing_heavy():
    script = pathlib.Path(sys.executable).with_name("tvm-ext")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", script, "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "doctor" in done.stdout and "tvm_ext.cli" in imported
    assert not imported & {"tvm", "numpy", "onnx"}


@pytest.mark.parametrize(
    ("ours", "theirs", "want"),
    [
        ([1.0, math.nan, -math.inf], [1.5, math.nan, -math.inf], 0.5),
        ([math.nan], [0.0], math.inf),
        ([1.0], [1.0, 1.0], math.inf),
        (np.uint8([3]), np.uint8([5]), 2),
        ([], [], 0),
    ],
)
def test_largest_difference(ours, theirs, want):
    assert largest_difference([np.array(ours)], [np.array(theirs)]) == want
