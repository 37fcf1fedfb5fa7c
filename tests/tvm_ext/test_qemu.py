import base64
import os

import ml_dtypes
import numpy as np
import pytest
import tvm
from tvm import relay, te, tir
from tvm.contrib.graph_executor import GraphModule
from tvm.runtime.vm import VirtualMachine

import relay_ops
import tvm_ext
from relay_ops.ops.quantize.products import integer_matmul_op
from tests import decoders
from tests.executors import as_module
from tests.networks import Network
from tests.onnx_models import on_runtime
from topi_ext import methods
from tvm_ext.serving import manifest
from tvm_ext.testing.decoder_samples import real_weights, round_blocks
from tvm_ext.testing.qemu import AARCH64, ARMV7, Emulator, count_instructions
from tvm_ext.testing.sample import seeded
from tvm_ext.toolchain import ToolchainError, cross

X = np.random.default_rng(0).normal(size=(1, 2, 8, 8)).astype("float32")
POOLED = X.reshape(1, 2, 4, 2, 4, 2).max((3, 5))


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setenv("TOPHUB_LOCATION", "NONE")


@pytest.fixture(scope="module", params=[AARCH64, ARMV7], ids=["aarch64", "armv7"])
def arm(request):
    with Emulator(request.param) as emulator:
        yield emulator


def pool(shape=X.shape, dtype="float32"):
    x = relay.var("x", shape=shape, dtype=dtype)
    return tvm.IRModule.from_expr(relay.nn.max_pool2d(x, pool_size=2, strides=2))


def run_graph(emulator, lib, x):
    module = GraphModule(emulator.load(lib)["default"](emulator.device))
    module.run(x=x)
    return module.get_output(0).numpy()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_graph_executor(arm, dtype):
    lib = relay.build(pool(dtype=dtype), arm.target)
    np.testing.assert_array_equal(run_graph(arm, lib, X.astype(dtype)), POOLED.astype(dtype))


def test_virtual_machine(arm):
    executable = relay.vm.compile(pool((relay.Any(), 2, 8, 8)), arm.target)
    machine = VirtualMachine(arm.load(executable), arm.device)
    x = tvm.nd.array(X, arm.device)
    machine.invoke_stateful("main", x)
    np.testing.assert_array_equal(machine.get_outputs()[0].numpy(), POOLED)


def test_a_failed_assertion_raises_and_the_session_goes_on(arm):
    def check(inputs, outputs):
        copy = outputs[0].vstore([0], inputs[0][0])
        return tir.AssertStmt(inputs[0][0] > 0, tir.StringImm("x must be positive"), copy)

    x = te.placeholder((1,), "int32")
    y = te.extern((1,), [x], check, dtype="int32")
    module = arm.load(tvm.build(te.create_schedule(y.op), [x, y], arm.target, name="check"))
    bad, good = (tvm.nd.array(np.int32([value]), arm.device) for value in (-1, 5))
    with pytest.raises(tvm.TVMError, match="x must be positive"):
        module["check"](bad, good)
    module["check"](good, bad)
    assert bad.numpy() == 5


def test_native_float16_and_closing():
    target = "llvm -mtriple=aarch64-linux-gnu -mattr=+v8.2a,+fullfp16"
    x = relay.var("x", shape=X.shape, dtype="float16")
    lib = relay.build(tvm.IRModule.from_expr(x * x), target)
    assert any("fmul" in line and ".8h" in line for line in lib.lib.get_source("asm").splitlines())
    with Emulator(target) as emulator:
        half = X.astype("float16")
        np.testing.assert_array_equal(run_graph(emulator, lib, half), half * half)
        survivor = tvm.nd.array(X, emulator.device)
    with pytest.raises(tvm.TVMError):
        survivor.numpy()
    with pytest.raises(ToolchainError, match="closed"):
        emulator.load(lib)


def test_the_target_must_be_arm():
    with pytest.raises(ValueError, match="ARM -mtriple"):
        Emulator("llvm")


@pytest.mark.parametrize("target", [AARCH64, ARMV7], ids=["aarch64", "armv7"])
def test_counts_a_loop_of_known_length(target, monkeypatch, tmp_path):
    """The kernel is replaced by three instructions a turn, for as many turns as its input says."""
    (tmp_path / "loop.cc").write_text(r"""
        extern "C" int tvmgen_default_fused_negative(long*** arguments) {
          long turns = ***arguments;
          asm volatile("1: nop \n subs %0, %0, #1 \n bne 1b" : "+r"(turns) : : "cc");
          return 0;
        }""")
    lib = relay.build(tvm.IRModule.from_expr(-relay.var("x", shape=(1,), dtype="int64")), target)
    link = cross.run
    override = [tmp_path / "loop.cc", "-Wl,--allow-multiple-definition"]
    monkeypatch.setattr(cross, "run", lambda command: link([command[0], *override, *command[1:]]))

    short, long = (count_instructions(lib, target, {"x": np.int64([n])}) for n in (1, 50_001))
    assert long - short == 3 * 50_000
    assert 3 <= short < 50


@pytest.mark.parametrize("kind", ["network", "encoder"])
def test_whole_models(arm, kind):
    net = Network(1)
    if kind == "network":
        x = net.input(1, 3, 14, 11)
        y = net.residual(net.inverted(net.conv(x, 12, 3)))
    else:
        x = net.input(2, 9, 24)
        y = net.encoder(x)
    with tvm_ext.enabled(), tvm.transform.PassContext(opt_level=3), methods() as chosen:
        lib = relay.build(as_module([y.expr]), arm.target)
    assert "direct" in chosen
    np.testing.assert_allclose(run_graph(arm, lib, x.value.float().numpy()), y.value, 0, 1e-4)


@pytest.mark.parametrize(
    "target",
    [f"{AARCH64},+dotprod", f"{AARCH64},+dotprod,+i8mm", ARMV7],
    ids=["sdot", "i8mm", "armv7"],
)
def test_integer_products_are_exact(target):
    a, b = seeded(9, 150, dtype="uint8"), seeded(150, 21, dtype="int8")
    a[0], b[:, 0], zeros = 255, -128, (relay.const(3, "uint8"), relay.const(0, "int8"))
    y = integer_matmul_op(relay.var("x", shape=a.shape, dtype="uint8"), relay.const(b), *zeros)
    with tvm_ext.enabled(), Emulator(target) as emulator:
        found = run_graph(emulator, relay.build(as_module([y]), target), a)
    np.testing.assert_array_equal(found, (a.astype("int32") - 3) @ b)


@pytest.mark.parametrize(
    ("features", "level"), [("", 0), (",+v8.2a,+dotprod", 4), (",+v8.6a,+dotprod,+i8mm", 4)]
)
def test_a_decoder_steps_in_place_on_the_pool(features, level, tmp_path):
    """Rounding inputs to 8 bits turns a last digit into a whole step, so such errors are larger."""
    proto, library, pool = decoders.genai(level), tmp_path / "model.so", tmp_path / "pool.so"
    (model := tvm_ext.compile(proto, AARCH64 + features)).save(library)
    with library.open("rb") as file:
        told = manifest.read(file)
    pool.write_bytes(base64.b64decode(told.pool))
    tokens = np.random.default_rng(0).integers(decoders.WORDS, size=(1, 23))
    past = decoders.empty_past(model, 1)
    with Emulator(AARCH64) as arm:
        machine = arm.session.load_module(str(library))["vm_load_executable"]()
        machine["vm_initialization"](1, 0, 2)
        call = {
            x: arm.session.get_function(f"tvm_ext.qemu.{x}") for x in ("use_pool", "hold", "step")
        }
        call["use_pool"](str(pool), str(library), 3)
        for name, _ in told.step.held:
            call["hold"](tvm.nd.array(past.get(name, np.zeros((0, 0), "int64")), arm.device))
        for start, stop in ((0, 21), (21, 22), (22, 23)):
            feeds = {
                "input_ids": tokens[:, start:stop],
                "attention_mask": np.ones((1, stop), "int64"),
            }
            got = call["step"](
                machine, *(tvm.nd.array(x, arm.device) for x in feeds.values())
            ).numpy()
            logits, *presents = on_runtime(proto, feeds | past)
            assert np.linalg.norm(got - logits) < (2e-2 if level else 1e-5) * np.linalg.norm(logits)
            past = decoders.as_past(past, presents)
        assert len(os.listdir(f"/proc/{arm._pid}/task")) >= 4  # with two workers, and qemu's own


@pytest.mark.parametrize("features", ["+dotprod", "+dotprod,+i8mm"])
def test_weights_of_8_and_16_bits(features):
    x, steps, scales = seeded(7, 256), seeded(70, 256, dtype="uint8"), seeded(70, 4) / 999
    zeros, halves = seeded(70, 4, dtype="uint8"), seeded(256, 70, dtype="float16").astype("float32")
    data, blocks = relay.var("x", shape=x.shape), map(relay.const, (steps, scales, zeros))
    y = relay_ops.quantized_matmul(data, *blocks, bits=8, block_size=64, round_inputs=True)
    y += relay_ops.matmul(data, relay.const(halves))
    with tvm_ext.enabled(), Emulator(target := f"{AARCH64},{features}") as emulator:
        found = run_graph(emulator, lib := relay.build(as_module([y]), target), x)
    right = round_blocks(x, 64) @ real_weights(steps, scales, zeros, 8, 64).T + x @ halves
    np.testing.assert_allclose(found, right, atol=1e-4)
    assert all(
        each in lib.lib.get_source("asm")
        for each in ("smmla" if "i8mm" in features else "sdot", "fcvtl")
    )


def test_products_of_bfloat16():
    x, weight = seeded(11, 256), seeded(256, 70)
    y = relay_ops.matmul(relay.var("x", shape=x.shape), relay.const(weight))
    with tvm_ext.enabled(precision="bfloat16"), Emulator(target := f"{AARCH64},+bf16") as emulator:
        found = run_graph(emulator, lib := relay.build(as_module([y]), target), x)
    a, b = (each.astype(ml_dtypes.bfloat16).astype("float64") for each in (x, weight))
    np.testing.assert_allclose(found, a @ b, 0, 1e-5 * abs(a @ b).max())
    assert "bfdot" in lib.lib.get_source("asm")
