"""The CUDA schedules: right on the emulator, and lean under nvcc."""

import gc
import re

import numpy as np
import pytest
import torch
import tvm
from torch.nn import functional
from tvm import relay, te
from tvm.contrib.graph_executor import GraphModule

import relay_ops
import topi_ext
import tvm_ext
from benchmarks import workloads
from benchmarks.gpu import kernels, layers
from benchmarks.gpu.cases import CASES, Case, data
from relay_ops.op import registered_ops
from tests.executors import as_module
from tests.onnx_models import assert_same, on_runtime, parse
from topi_ext import DataCheck
from topi_ext.builder.lowering import Anchor, lower
from topi_ext.copy import cuda as copy
from topi_ext.targets.gpu import Gpu
from topi_ext.window import Window
from tvm_ext.testing import Sample, opcheck, references
from tvm_ext.testing.cuda_emulator import counted_traffic, emulated_cuda, live_buffers
from tvm_ext.toolchain import nvidia

TARGET = tvm.target.Target("cuda -arch=sm_90", host="llvm")


@pytest.fixture(scope="module", autouse=True)
def emulator():
    with emulated_cuda():
        yield


@pytest.fixture(scope="module")
def prepared():
    return {name: case.prepare(TARGET) for name, case in CASES.items()}


@pytest.fixture(scope="module")
def module(prepared):
    return kernels.build({name: each[0] for name, each in prepared.items()}, TARGET)


def source_of(module):
    return module.imported_modules[0].get_source()


def upload(values):
    array = tvm.nd.empty(values.shape, values.dtype.name, tvm.cuda())
    return array.copyfrom(values.view("uint16") if array.dtype == "bfloat16" else values)


def assert_right(kernel, inputs, outputs, tolerance=0):
    results = [tvm.nd.empty(each.shape, each.dtype.name, tvm.cuda()) for each in outputs]
    kernel(*map(upload, inputs), *results)
    for result, right in zip(results, outputs, strict=True):
        actual = result.numpy().view(right.dtype)
        if "float" in right.dtype.name:
            np.testing.assert_allclose(actual.astype(float), right.astype(float), *[tolerance] * 2)
        else:
            np.testing.assert_array_equal(actual, right)


def launches(function):
    """The (blocks, threads) of each kernel."""
    extents = re.findall(r'launch_thread\("\w+Idx.x", (\d+)\)', str(function))
    return list(zip(map(int, extents[::2]), map(int, extents[1::2]), strict=True))


def on_graph(mod, params=None, **feeds):
    with tvm.transform.PassContext(opt_level=3):
        library = relay.build(mod, TARGET, params=params)
    executor = GraphModule(library["default"](tvm.cuda()))
    executor.run(**feeds)
    outputs = [executor.get_output(i).numpy() for i in range(executor.get_num_outputs())]
    return outputs, source_of(library.get_lib())


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.error])
def test_each_path_matches_numpy(name, prepared, module):
    assert_right(module[name], *prepared[name][1:], CASES[name].tolerance)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.error])
def test_bad_data_is_reported_and_leaks_nothing(name, prepared, module):
    _, inputs, outputs = prepared[name]
    arrays = [upload(each) for each in [*inputs, *outputs]]
    gc.collect()  # or the arrays of earlier tests may go while the kernel runs
    before = live_buffers()
    with pytest.raises(tvm.TVMError, match=f"{CASES[name].op}: {CASES[name].error}"):
        module[name](*arrays)
    assert live_buffers() == before


@pytest.mark.parametrize(
    ("name", "count", "marks"),
    [
        ("direct_vectors", 1, ["float4*)(data"]),
        ("direct_half", 1, ["uint4*)(data"]),
        ("shared_planar", 1, ["__shared__"]),
        ("shared_chunks", 1, ["__shared__"]),
        ("workspace_wide", 2, ["workspace"]),
        ("team_in_warp", 1, ["__shfl_xor_sync"]),
        ("team_of_warps", 1, ["__shfl_xor_sync", "__shared__"]),
        ("team_pieces", 2, ["workspace"]),
        ("bags_pieces", 3, ["workspace"]),
        ("bags_gathered", 2, ["float4*)(weight"]),
        ("split_many", 1, []),
        ("scan_stretches", 2, ["__shfl_up_sync"]),
        ("tile_vectors", 1, ["tvm_ext_copy_16", "tvm_ext_wait_1"]),
        ("tensor_half", 1, ["tvm_ext_copy_16", "tvm_ext_turned_fragment", "tvm_ext_mma_f16"]),
        ("tensor_brain_odd", 1, ["tvm_ext_put", "tvm_ext_mma_bf16"]),
        ("tensor_bytes", 2, ["tvm_ext_mma_u8_s8"]),
        ("attention_causal", 1, ["tvm_ext_mma_bf16"]),
        ("blocks_row", 1, ["tvm_ext_word", "__shfl_xor_sync"]),
        ("tile_pieces", 2, ["workspace"]),
        ("conv_vectors", 2, ["tvm_ext_copy_16"]),
        ("op_integer_conv", 1, ["__shared__"]),
        ("norm_in_warp", 1, ["__shfl_xor_sync", "float4*)(data"]),
        ("softmax_of_warps", 1, ["__shfl_xor_sync", "__shared__"]),
        ("shared_sum", 1, ["__shfl_xor_sync"]),
        ("attention_masked", 1, ["__shfl_xor_sync", "__shared__"]),
    ],
)
def test_cases_take_the_paths_that_they_are_named_for(name, count, marks, module):
    pattern = rf"^extern \S+ __global__ [^\n]* {name}_kernel(?:_\d)?\([^\n]*\{{$.*?^\}}"
    bodies = re.findall(pattern, source_of(module), re.MULTILINE | re.DOTALL)
    assert len(bodies) == count
    assert [mark for mark in marks if mark not in "".join(bodies)] == []


@pytest.mark.parametrize(
    "layer",
    [
        layers.product(64, 128, 128, "float32"),
        layers.product(64, 128, 128, "float16"),
        layers.conv(1, 8, 32, 3, 1, "float32"),
        layers.conv(1, 8, 32, 3, 1, "float16"),
        layers.conv(1, 8, 32, 3, 32, "float32"),
        layers.attention(1, 1, 64, 64, "", "float32"),
        layers.attention(1, 1, 96, 64, "start", "float16"),
        layers.step(2048, 8),
    ],
    ids=lambda each: each["name"],
)
def test_loops_are_coalesced_and_meet_in_no_bank(layer):
    arrays = layers.inputs(layer)
    right = layers.peer(layer, arrays, "cpu")().contiguous().numpy()
    kernel = kernels.build({"layer": kernels.lower_layer(layer, TARGET)}, TARGET)["layer"]
    with counted_traffic() as launched:
        assert_right(kernel, arrays, [right], 1e-2 * np.abs(right).max())
    assert launched[0].sectors
    assert (launched[0].bank_conflicts, launched[0].wasted_sectors) == (0, 0)


def test_a_gpu_before_sm_80_gets_no_instruction_that_it_lacks():
    target = tvm.target.Target("cuda -arch=sm_75", host="llvm")
    names = "tile_vectors", "tile_double", "tile_zero_points", "tensor_turned", "attention_tensor"
    prepared = {name: CASES[name].prepare(target) for name in names}
    module = kernels.build({name: each[0] for name, each in prepared.items()}, target)
    assert not re.search("cp.async|mma.sync|ldmatrix", source_of(module))
    for name, (_, inputs, outputs) in prepared.items():
        assert_right(module[name], inputs, outputs, CASES[name].tolerance)


def test_data_is_checked_on_the_current_stream(prepared, module):
    gpu, (_, bad, outputs), good = tvm.cuda(), prepared["bags_bad_id"], prepared["bags_gathered"][1]
    stream, result = gpu.create_raw_stream(), upload(outputs[0] * 0)
    bad, good = ([upload(each) for each in inputs] for inputs in (bad, good))
    gpu.set_raw_stream(stream)
    try:
        with pytest.raises(tvm.TVMError, match="an id lies outside"):
            module["bags_gathered"](*bad, result)
        module["bags_gathered"](*good, result)
        with pytest.raises(tvm.TVMError, match="races with a kernel on another stream"):
            result.numpy()
        gpu.sync(stream)
        np.testing.assert_allclose(result.numpy(), outputs[0], 1e-5, 1e-6)
    finally:
        gpu.set_raw_stream(None)
        gpu.free_raw_stream(stream)


def test_nvcc_keeps_every_path_in_registers(module):
    usage = nvidia.resource_usage(source_of(module), "sm_90")
    assert len(usage) >= len(CASES)
    assert {name for name, each in usage.items() if each.spill_bytes or each.stack_bytes} == set()


@pytest.mark.slow
def test_the_workloads_get_wide_accesses_and_no_long_division():
    large = {re.sub(r"\W", "_", w["name"]): kernels.batched(w, 64) for w in workloads.standard()}
    lowered = {name: kernels.lower(each, TARGET, True) for name, each in large.items()}
    source = source_of(kernels.build(lowered, TARGET))
    usage, ptx = nvidia.resource_usage(source, "sm_90"), nvidia.compile_ptx(source, "sm_90")
    assert {name for name, each in usage.items() if each.spill_bytes or each.stack_bytes} == set()
    assert not re.search(r"\b(div|rem)\.[su]64", ptx)
    wide = {
        entry.partition("_kernel")[0]
        for entry in ptx.split(".entry ")[1:]
        if re.search(r"(ld|st)\.global(\.nc)?\.v4", entry)
    }
    odd_rows = {"squeezenet_ceil", "inception3_avg", "resnet_head"}
    assert wide == set(large) - odd_rows


def test_code_does_not_grow_with_the_window():
    def lines(size):
        window = {"kernel": [size] * 2, "strides": [1, 1], "pads": [size // 2] * 2}
        workload = {"op": "max_pool", "shape": [1, 4, 256, 256]} | window
        text = str(kernels.lower(workload, TARGET, True))
        assert "tvm_ext_max" in text
        return text.count("\n")

    assert lines(9) == lines(201)


def test_positions_take_64_bits_only_in_a_huge_tensor():
    def kernel(batch):
        window = {"kernel": [2, 2], "strides": [2, 2], "pads": [0, 0]}
        return kernels.lower(
            {"op": "max_pool", "shape": [batch, 64, 512, 512]} | window, TARGET, True
        )

    assert "int64" not in str(kernel(1)).partition("launch_thread")[2]
    assert 'Cast("int64", blockIdx_x)' in str(kernel(100))
    assert launches(kernel(100)) == [(100 * 64 * 256 * 256 // 4 // 256, 256)]


@pytest.mark.slow
def test_a_split_into_512_parts_keeps_within_4_kib_of_parameters():
    workload = {"op": "split", "shape": [2, 512], "sections": 512, "axis": 1}
    source = source_of(kernels.build({"split": kernels.lower(workload, TARGET, True)}, TARGET))
    signatures = re.findall(r"__global__ .* split_kernel\w*\((.*)\) \{", source)
    assert [len(each.split(",")) for each in signatures] == [257, 257]


@pytest.mark.parametrize("dynamic", [[], ["data"]])
def test_a_split_that_takes_several_launches(dynamic, monkeypatch):
    monkeypatch.setattr(copy, "_PARTS_PER_LAUNCH", 2)
    sample = Sample(references.split, data(3, 14, 2), axis=1, sizes=(3, 0, 1, -1, 2, 4))
    function, inputs, outputs = Case("split", sample, dynamic=dynamic).prepare(TARGET)
    assert_right(kernels.build({"split": function}, TARGET)["split"], inputs, outputs)


def test_empty_tensors_launch_nothing(module):
    sample = Sample(references.max_pool, data(0, 2, 8, 8), window=Window((2, 2)))
    assert launches(Case("max_pool", sample).prepare(TARGET)[0]) == []
    # The emulator, like a GPU, refuses a grid of no blocks.
    assert_right(module["direct_dynamic"], [data(0, 2, 7, 9)], [data(0, 2, 4, 5)])


@pytest.mark.parametrize("axis", [0, 1])
def test_an_empty_part_with_an_epilogue(axis):
    sample = Sample(references.split, data(3, 6, 37), axis=axis, cuts=(1, 9))
    op = registered_ops()["ext.split"]
    assert opcheck(op, sample, TARGET, checks=["epilogue"]) == {"epilogue": 1}


def test_a_check_that_follows_the_data_waits_for_the_one_before_it():
    table, picks = te.placeholder([4], "int32"), te.placeholder([3], "int32")
    picked = te.compute([3], lambda i: table[picks[i]])

    def checks(table, picks):
        return [
            DataCheck(3, lambda i: tvm.tir.all(picks[i] >= 0, picks[i] < 4), "a pick is outside"),
            DataCheck(3, lambda i: table[picks[i]] > 0, "an entry is not positive"),
        ]

    anchor = Anchor([table, picks], {}, picked, [picked], checks=checks)
    function = lower([table, picks], [picked], anchor, None, Gpu.of(TARGET), {})
    kernel, entries = tvm.build(function, target=TARGET), np.int32([5, 6, 0, 8])
    for chosen, message in ([0, 9999, 1], "a pick is outside"), ([0, 2, 1], "not positive"):
        with pytest.raises(tvm.TVMError, match=message):
            assert_right(kernel, [entries, np.int32(chosen)], [entries[:3]])
    assert_right(kernel, [entries, np.int32([3, 0, 1])], [np.int32([8, 5, 6])])


def test_the_nan_of_a_gpu_survives_rounding_to_bfloat16():
    values = np.uint32([[[0x7FFFFFFF, 0, 0x3F800000, 0]]]).view("float32")
    pooled = relay_ops.max_pool(relay.var("x", shape=values.shape), (2,), 2).astype("bfloat16")
    [bits], _ = on_graph(as_module([pooled]), x=values)
    np.testing.assert_array_equal((bits.astype("uint32") << 16).view("float32"), [[[np.nan, 1]]])


@pytest.mark.parametrize("kind", ["opencl", "metal"])
def test_other_gpus_get_a_default_schedule_without_cuda_in_it(kind):
    rows, offsets = relay.var("rows", shape=(9, 3)), relay.var("offsets", shape=(3,), dtype="int32")
    pooled = relay_ops.sequence_pool(rows, offsets, "max") * relay.const(1 / 3)
    source = source_of(relay.build(as_module([pooled]), kind).get_lib())
    assert "kernel void" in source
    assert not re.search("__shfl|__int_as_float|tvm_ext_max", source)


def test_stock_ops_inside_enabled():
    values = data(2, 4, 12, 12)
    values[0, 1, 4, 4] = np.nan  # which stock's max drops
    x, tensor = relay.var("x", shape=values.shape), torch.from_numpy(values)
    pairs = [
        (relay.nn.max_pool2d(x, (3, 3), (2, 2), padding=1), functional.max_pool2d(tensor, 3, 2, 1)),
        (relay.nn.avg_pool2d(x, (7, 7), (1, 1)), functional.avg_pool2d(tensor, 7, 1)),
        (relay.nn.global_max_pool2d(x), functional.adaptive_max_pool2d(tensor, 1)),
        (relay.nn.adaptive_avg_pool2d(x, (5, 5)), functional.adaptive_avg_pool2d(tensor, 5)),
        (relay.strided_slice(x, [1, 0], [12, 12], [2, 2], [2, 3]), tensor[:, :, 1::2, ::2]),
        *zip(relay.split(x, [1], 1), tensor.split([1, 3], 1), strict=True),
    ]
    with tvm_ext.enabled():
        outputs, source = on_graph(as_module(ours for ours, _ in pairs), x=values)
    assert "tvm_ext_max" in source
    for actual, (_, right) in zip(outputs, pairs, strict=True):
        np.testing.assert_allclose(actual, right.numpy(), 1e-5, 1e-6)


def test_a_whole_model_under_relay_build_has_our_kernels():
    model = parse(
        """g (float[1, 3, 8, 8] x) => (float[1, 16, 8] y)
        <int64[3] flat = {1, 8, 16}, int64[4] apart = {1, 16, 2, 4}, int64[3] rows = {1, 16, 8}> {
        patches = Conv <strides = [2, 2]> (x, filters)
        line = Reshape (patches, flat)
        tokens = Transpose <perm = [0, 2, 1]> (line)
        normed = LayerNormalization (tokens, scale)
        projected = MatMul (normed, weight)
        heads = Reshape (projected, apart)
        queries = Transpose <perm = [0, 2, 1, 3]> (heads)
        keys = Transpose <perm = [0, 2, 3, 1]> (heads)
        scores = MatMul (queries, keys)
        shares = Softmax (scores)
        mixed = MatMul (shares, queries)
        turned = Transpose <perm = [0, 2, 1, 3]> (mixed)
        merged = Reshape (turned, rows)
        y = Add (merged, tokens) }""",
        filters=data(8, 3, 2, 2),
        scale=data(8),
        weight=data(8, 8) / 3,
    )
    feeds = {"x": data(1, 3, 8, 8)}
    mod, params = tvm_ext.from_onnx(model)
    with tvm_ext.enabled(), topi_ext.methods() as chosen:
        outputs, source = on_graph(mod, params, **feeds)
    assert set(chosen) == {"registers", "tiles", "blocks"}
    assert "cp.async" in source and "conv2d" not in source
    assert_same(outputs, on_runtime(model, feeds))
