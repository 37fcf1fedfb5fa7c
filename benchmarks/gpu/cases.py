"""Inputs that take each path through the CUDA schedules, for the emulator and for a real GPU."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm.target import Target

from relay_ops.op import registered_ops
from topi_ext.attention.geometry import Heads
from topi_ext.compat import PrimFunc
from topi_ext.window import Window
from tvm_ext.serving.signature import numpy_dtype
from tvm_ext.testing import Sample
from tvm_ext.testing.calls import Call
from tvm_ext.testing.layer_references import window_of
from tvm_ext.testing.samples import builtin_samples
from tvm_ext.testing.samples import seeded as data

_SAMPLES = builtin_samples()
_TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-12}
#: Ops whose floats must be right to the bit.
_EXACT = ("max_pool", "slice", "split", "unpool", "reverse", "pad", "concat", "context")


@dataclass(frozen=True)
class Case:
    """One kernel and its inputs. With `error`, the inputs must be refused with that message."""

    op: str
    sample: Sample
    knobs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    #: The inputs of which no extent is known when the kernel is compiled.
    dynamic: Sequence[str] = ()
    #: Whether a bias along axis 1 and a residual are fused behind the op.
    fused: bool = False
    error: str = ""

    def but(self, **changes: Any) -> "Case":
        """The same inputs, compiled in another way."""
        return dataclasses.replace(self, **changes)

    def spoiled(self, which: int, at: Any, value: float, error: str) -> "Case":
        """The same kernel, with bad elements in an input. Without an `error`, they go unread."""
        inputs = list(map(copy.copy, self.sample.arguments))
        inputs[which].flat[at] = value
        # The reference still describes the good inputs, which gives the outputs their shapes.
        good = Sample(lambda *_, **__: self.sample.expected(), *inputs, **self.sample.attributes)
        return self.but(sample=good, error=error)

    def prepare(self, target: Target) -> tuple[PrimFunc, list[np.ndarray], list[np.ndarray]]:
        """The lowered kernel, its inputs, and its right outputs."""
        call = Call.of(registered_ops()[f"ext.{self.op}"], self.sample, self.dynamic)
        inputs = list(self.sample.inputs)
        pairs = zip(self.sample.expected(), call.output_types, strict=True)
        outputs = [each.astype(numpy_dtype(str(found.dtype))) for each, found in pairs]
        if self.fused:
            last = outputs[-1].astype("float32")
            bias = [size if axis == 1 else 1 for axis, size in enumerate(last.shape)]
            terms = [data(*bias), data(*last.shape)]
            fused = call.with_epilogue([bias, last.shape])
            assert fused is not None, f"Relay fuses nothing behind {self.op}"
            call, inputs, outputs = fused, inputs + terms, [last + terms[0] + terms[1]]
        return call.lower(target, self.knobs), inputs, outputs

    @property
    def tolerance(self) -> float:
        """The relative and absolute error allowed."""
        exact = self.op.endswith(_EXACT) and not self.fused
        return 0 if exact else _TOLERANCES.get(self.sample.inputs[0].dtype.name, 0)


def _spiked(*shape: int, dtype: str = "float32") -> np.ndarray:
    """Values with ties, a NaN, an infinity, and a stretch of -inf."""
    flat = data(*shape).round(1).ravel()
    flat[: flat.size // 8], flat[flat.size // 2], flat[-3] = -np.inf, np.nan, np.inf
    return flat.reshape(shape).astype(numpy_dtype(dtype))


def _offsets(*lengths: int, dtype: str = "int64") -> np.ndarray:
    return np.cumsum([0, *lengths], dtype=dtype)


def _op(name: str) -> Callable[..., Case]:
    reference = _SAMPLES[f"ext.{name}"][0].reference
    return lambda *inputs, **attributes: Case(name, Sample(reference, *inputs, **attributes))


def _square(kernel: int, stride: int, pad: int, **others: Any) -> Window:
    return Window((kernel,) * 2, (stride,) * 2, (pad,) * 4, **others)


def _pools() -> dict[str, Case]:
    largest, mean, norm, where = map(_op, ("max_pool", "avg_pool", "lp_pool", "max_pool_indices"))
    stem, same, large = _square(3, 2, 1), _square(3, 1, 1), _square(13, 1, 6)
    whole, rows = Window(output_size=(1, 1)), {"tile": 3}
    whole_last = Window(output_size=(1, 1), layout="NHWC")
    return {
        "direct_vectors": largest(_spiked(1, 3, 14, 16), window=stem).but(knobs=rows),
        "direct_halo_pairs": largest(_spiked(1, 2, 9, 12), window=_square(5, 1, 2)),
        "direct_odd_rows": mean(data(2, 3, 7, 9), window=same).but(knobs=rows, fused=True),
        "direct_ragged_tile": mean(data(1, 2, 6, 16), window=_square(3, 1, 0)).but(fused=True),
        "direct_half": largest(_spiked(1, 2, 6, 32, dtype="float16"), window=stem),
        "direct_bfloat16": mean(data(1, 2, 6, 16, dtype="bfloat16"), window=_square(2, 2, 0)),
        "direct_int8": mean(data(1, 2, 6, 16, dtype="int8"), window=same),
        "direct_double": mean(data(1, 2, 5, 6, dtype="float64"), window=same, divisor=7),
        "direct_channels": mean(data(1, 7, 5, 8), window=_square(3, 2, 1, layout="NHWC")).but(
            knobs=rows, fused=True
        ),
        "direct_blocked": largest(
            data(1, 2, 5, 5, 8, dtype="uint8"), window=_square(3, 1, 1, layout="NCHW8c")
        ),
        "direct_line": norm(data(2, 9, 4), window=Window((3,), (2,), layout="NWC"), p=3.0).but(
            knobs=rows
        ),
        "direct_volume": largest(
            data(1, 2, 5, 4, 8), window=Window((2,) * 3, (2,) * 3, ceil_mode=True)
        ),
        "direct_empty_windows": largest(data(1, 2, 8), window=Window((2,), (1,), (4, 5), (2,))),
        "direct_indices": where(_spiked(2, 2, 7, 8), window=stem, numbering="tensor"),
        "direct_dynamic": mean(data(2, 2, 7, 9), window=stem).but(dynamic=["data"]),
        "shared_planar": largest(_spiked(1, 3, 14, 12), window=large),
        "shared_many_strips": mean(data(1, 533, 2, 2), window=_square(2, 1, 1)).but(
            knobs={"method": "separable", "tile": 1}
        ),
        "shared_strided": mean(data(1, 2, 17, 19), window=_square(7, 2, 3)).but(fused=True),
        "shared_channels": largest(
            _spiked(1, 6, 7, 8, dtype="float16"), window=_square(5, 1, 2, layout="NHWC")
        ),
        "shared_chunks": mean(
            data(1, 4, 40, 44), window=Window((4, 5), (1, 9), (1, 0, 2, 0), layout="NHWC")
        ),
        "shared_dilated": where(data(1, 2, 9, 9), window=_square(6, 1, 3, dilation=(2, 1))),
        "shared_volume": mean(data(1, 1, 5, 6, 7, dtype="int16"), window=Window((3, 4, 4))),
        "shared_bins": mean(data(2, 3, 11, 20), window=Window(output_size=(3, 6))),
        "workspace_wide": mean(data(1, 1, 7, 1500), window=Window((4, 9), (1, 50))),
        "workspace_dynamic": largest(_spiked(1, 2, 9, 10), window=_square(7, 1, 3)).but(
            dynamic=["data"]
        ),
        "one_pass": mean(data(2, 2, 70), window=Window((33,), (2,), (5, 9))),
        "team_in_warp": mean(data(1, 37, 7, 7), window=whole).but(fused=True),
        "team_of_warps": largest(_spiked(1, 5, 40, 40), window=whole),
        "team_channels": mean(data(2, 9, 9, 12, dtype="float16"), window=whole_last),
        "team_bands": norm(data(1, 5, 5, 35), window=whole_last),
        "team_int8": mean(data(1, 3, 24, 24, dtype="int8"), window=whole),
        "team_indices": where(_spiked(1, 5, 12, 12), window=whole),
        "team_pieces": mean(data(1, 1, 131, 131), window=whole),
        "team_bins": mean(data(1, 2, 100), window=Window(output_size=(3,))),
        "team_padded": largest(data(1, 2, 72), window=Window((16,), (16,), (4, 8))),
        "team_dynamic": mean(data(2, 3, 9, 9), window=whole).but(dynamic=["data"]),
        "default_int64": mean(data(1, 2, 5, 5, dtype="int64"), window=same),
    }


def _copies() -> dict[str, Case]:
    split, unpool = _op("split"), _op("max_unpool")

    def cut(values: np.ndarray, *bounds: tuple[int, int, int, int]) -> Case:
        axes, starts, ends, steps = zip(*bounds, strict=True)
        return _op("slice")(values, starts=starts, ends=ends, steps=steps, axes=axes)

    block, pairs = data(3, 10, 24), Window((2, 2), (2, 2))
    scattered = unpool(
        data(2, 2, 9, 9), data(2, 2, 9, 9, dtype="uint8") % np.int64(40), window=pairs
    )
    return {
        "slice_aligned": cut(block, (1, 1, 9, 1), (2, 4, 20, 1)).but(fused=True),
        "slice_shifted": cut(data(40, 7, 24), (2, 3, 23, 1)).but(knobs={"unroll": 2}),
        "slice_step_2": cut(block, (1, 1, 10, 2), (2, 1, 24, 2)),
        "slice_reversed": cut(data(3, 48, dtype="bool"), (1, -1, -99, -1)),
        "slice_far_step": cut(data(3, 40, dtype="float16"), (1, 2, 40, 5)),
        "slice_dynamic_shape": cut(block, (2, 1, -2, 1)).but(dynamic=["data"]),
        "slice_dynamic_bounds": _op("dynamic_slice")(
            block, *np.array([[8, 2], [0, 22], [-3, 1], [1, 2]])
        ),
        "split_vectors": split(data(40, 72), axis=1, sections=3).but(knobs={"unroll": 2}),
        "split_uneven": split(data(3, 11, 2, dtype="int16"), axis=1, sizes=(3, 0, -1, 1)),
        "split_many": split(data(2, 40, dtype="int8"), axis=1, sections=20),
        "split_dynamic": _op("dynamic_split")(block, np.array([7, 0, -1]), axis=2),
        "unpool_equal_indices": scattered,
        "unpool_bad_index": scattered.spoiled(1, 300, 324, "an index lies outside the output"),
    }


def _ragged() -> dict[str, Case]:
    pool, bag, scan = _op("sequence_pool"), _op("embedding_bag"), _op("lengths_to_offsets")
    short, long = _offsets(0, 3, 1, 0, 17, 9, 0, dtype="int32"), _offsets(150, 0, 7, 99)
    ids = data(256, dtype="uint8") % np.int64(50)
    summed, gathered = (
        pool(data(30, 16), short, mode="sum"),
        bag(data(50, 100), ids, long, mode="mean"),
    )
    many = pool(data(3000, 1), np.arange(3001), mode="max")
    reverse, lengths = _op("sequence_reverse"), data(5000, dtype="uint16").astype("int64") << 15
    return {
        "bags_narrow": summed,
        "bags_fused": pool(data(30, 5), short, mode="sqrt", pad_value=1 / 3).but(fused=True),
        "bags_wide": pool(_spiked(256, 136), long, mode="min", pad_value=-1),
        "bags_half": pool(data(256, 24, dtype="float16"), long, mode="mean"),
        "bags_int8": pool(data(256, 16, dtype="int8"), long, mode="mean"),
        "bags_pieces": pool(data(1400, 128), _offsets(1393, 7), mode="mean"),
        "bags_dynamic": pool(data(256, 3), long, mode="max").but(dynamic=["data", "offsets"]),
        "bags_dynamic_pieces": pool(data(600, 128), _offsets(600), mode="sum").but(
            dynamic=["offsets"]
        ),
        "bags_no_rows": pool(data(0, 4), _offsets(0, 0), mode="max", pad_value=2),
        "bags_last": pool(data(30, 5), short, mode="last"),
        "bags_gathered": gathered,
        "bags_padding_id": bag(data(50, 8), ids % 4, long, mode="mean", padding_idx=2),
        "bags_weighted": _op("weighted_embedding_bag")(
            data(50, 8), ids, long, data(256), mode="sum"
        ),
        "bags_bad_start": summed.spoiled(1, 0, -1, "offsets must start at 0"),
        "bags_bad_order": summed.spoiled(1, 4, 2**30, "offsets must not decrease"),
        "bags_bad_end": summed.spoiled(1, 7, 31, "offsets must end at the number of rows"),
        "bags_bad_in_last_block": many.spoiled(1, 2700, 0, "offsets must not decrease"),
        "bags_bad_id": gathered.spoiled(1, 255, 50, "an id lies outside the table"),
        "rows_reverse": reverse(data(256, 12), long).but(knobs={"unroll": 2}, fused=True),
        "rows_dynamic": reverse(data(30, 3, dtype="bool"), short).but(dynamic=["data", "offsets"]),
        "rows_pad": _op("sequence_pad")(
            data(30, 8, dtype="float16"), short, np.float16(2), length=18
        ),
        "rows_concat": _op("sequence_concat")(data(30, 4), short, data(60, 4), short * 2),
        "rows_embedding": _op("embedding")(data(50, 16, dtype="bfloat16"), ids),
        "rows_context": _op("sequence_context")(data(30, 8), short, start=-1, size=3, pad_value=5),
        "scan_short": scan(np.int32([3, 0, 2])),
        "scan_stretches": scan(lengths),
        "scan_dynamic": scan(lengths[:1024]).but(dynamic=["lengths"], knobs={"threads": 128}),
        "scan_negative": scan(np.int32([3, 0, 2])).spoiled(0, 2, -1, "a length is negative"),
    }


def _small(*shape: int, dtype: str) -> np.ndarray:
    return (data(*shape) / 4).astype(numpy_dtype(dtype))


def _blocks(outputs: int, depth: int, bits: int, size: int, dtype: str = "float32") -> list[Any]:
    """Weights, scales and zero points."""
    scales = (data(outputs, depth // size) / 4 / 2**bits).astype(dtype)
    zeros = data(*scales.shape, dtype="uint8") >> 8 - bits
    return [data(outputs, depth * bits // 8, dtype="uint8"), scales, zeros]


def _products() -> dict[str, Case]:
    product, conv, spread = map(_op, ("matmul", "conv", "conv_transpose"))
    large, wide = {"rows": 128, "columns": 128}, {"rows": 16, "columns": 64}
    signed, narrow = functools.partial(data, dtype="int8"), _op("quantized_matmul")
    half, brain = (functools.partial(_small, dtype=each) for each in ("float16", "bfloat16"))
    return {
        "tile_vectors": product(data(2, 35, 24), data(24, 68)).but(fused=True),
        "tile_large": product(data(20, 70), data(132, 20), a_axes=(1, 0), b_axes=(1, 0)).but(
            knobs=large
        ),
        "tile_pieces": product(data(3, 200) / 4, data(200, 36)).but(fused=True),
        "tile_half": product(data(2, 34, 8, dtype="float16"), data(2, 8, 40, dtype="float16")),
        "tile_double": product(data(5, 6, dtype="float64"), data(6, 34, dtype="float64")),
        "tile_wrapping": product(signed(5, 9), signed(9, 4)),
        "tile_no_depth": product(data(3, 0), data(0, 4)),
        "tile_dynamic": product(data(2, 1, 7, 19), data(3, 19, 5)).but(dynamic=["a", "b"]),
        "tile_zero_points": _op("integer_matmul")(
            signed(2, 33, 8), signed(2, 8, 36), signed(2, 33), signed(2, 36)
        ),
        "tile_columns": product(data(70, 36), data(20, 36), b_axes=(1, 0)),
        "tensor_half": product(half(130, 72), half(72, 136)).but(knobs=large),
        "tensor_turned": product(half(40, 24), half(70, 40), a_axes=(1, 0), b_axes=(1, 0)),
        "tensor_odd": product(half(2, 19, 37), half(37, 21)).but(dynamic=["a"]),
        "tensor_pairs": product(half(35, 18), half(18, 34)),
        "tensor_brain": product(brain(17, 40), brain(40, 72)),
        "tensor_brain_odd": product(brain(5, 7), brain(7, 9)),
        "tensor_pieces": product(half(3, 300), half(300, 24)),
        "tensor_bytes": _op("integer_matmul")(
            data(20, 528, dtype="uint8"), signed(528, 40), data(dtype="uint8"), signed(40)
        ),
        "tensor_conv": conv(
            half(2, 5, 6, 16), half(3, 3, 16, 40), half(40), **window_of(3, 3, pad=1)
        ),
        "tensor_stem": conv(
            half(1, 7, 7, 3), half(3, 3, 3, 16), **window_of(3, 3, stride=2, pad=1)
        ),
        "blocks_row": narrow(data(1, 576), *_blocks(10, 576, 4, 32)),
        "blocks_long_row": narrow(
            half(1, 2048), *_blocks(5, 2048, 8, 64, "float16")[:2], bits=8, block_size=64
        ),
        "blocks_tile": narrow(data(5, 96), *_blocks(36, 96, 2, 16), bits=2, block_size=16),
        "blocks_tensor": narrow(half(18, 64), *_blocks(20, 64, 4, 32, "float16")),
        "conv_strips": conv(
            data(2, 6, 9, 6),
            data(2, 3, 1, 6),
            **window_of(2, 3, stride=2, dilation=2, pad=2, groups=6),
        ).but(dynamic=["data"]),
        "conv_vectors": conv(
            data(2, 5, 6, 16), data(3, 3, 16, 12) / 4, data(12), **window_of(3, 3, pad=1)
        ),
        "conv_groups": conv(
            data(1, 9, 6), data(3, 3, 8), **window_of(3, stride=2, dilation=2, groups=2)
        ).but(knobs=wide, dynamic=["data"]),
        "conv_depthwise": conv(
            data(1, 5, 4, 8), data(3, 3, 1, 8), data(8), **window_of(3, 3, pad=1, groups=8)
        ).but(fused=True),
        "conv_thin_groups": spread(
            data(2, 5, 4), data(2, 2, 6), **window_of(2, stride=3, pad=-1, groups=2)
        ),
    }


def _rows() -> dict[str, Case]:
    norm, softmax, extremum = map(_op, ("norm", "softmax", "extremum"))
    hard = data(5, 24) * 200
    hard[0], hard[1, :9], hard[2, 3] = -np.inf, -np.inf, np.nan
    return {
        "norm_in_warp": norm(data(9, 40), data(40), data(40) + 1, data(9, 40) * 2).but(fused=True),
        "norm_of_warps": norm(data(3, 2, 330) + 1e6, axis=1),
        "norm_half": norm(data(3, 48, dtype="float16") * 99, centred=False),
        "norm_passes": norm(data(2, 1100), data(1100)).but(knobs={"share": 32}, dynamic=["data"]),
        "softmax_in_warp": softmax(hard),
        "softmax_of_warps": softmax(data(2, 1000, dtype="bfloat16"), log=True),
        "softmax_columns": softmax(hard, axis=0, log=True),
        "softmax_dynamic": softmax(data(2, 40, 3), axis=1).but(dynamic=["data"]),
        "shared_sum": extremum(_spiked(3, 20, 15), axes=(1, 2), keepdims=False, smallest=False),
        "shared_bytes": extremum(
            data(130, 2, dtype="int8"), axes=(0,), keepdims=True, smallest=True
        ),
    }


def _attention() -> dict[str, Case]:
    attend, rows = _op("attention"), data(45, 24)
    query, key, value = data(2, 2, 9, 8), data(2, 1, 37, 8), data(2, 1, 37, 36)
    shared, hidden = Heads(2, 1, 8, 36, 0.4), data(2, 1, 9, 37)
    hidden[0, 0, 0], hidden[0, 0, 1, :33], hidden[1, 0, 2] = -np.inf, -np.inf, -3e38
    joint = Heads(2, 2, 4, 4, 0.5, (0, 8, 16), True, "start")
    unfilled = (np.arange(37 * 36) >= 36 * np.array([[35], [2]])).ravel()
    halves = [data(1, 1, 2 + i // 2, 140, dtype="float16") / (3 - i) for i in (0, 2, 2)]
    causal = Heads(2, 2, 16, 16, 2.0, (0, 32, 64), True, "start")
    side_by_side = _small(1, 67, 96, dtype="bfloat16")
    offsets = _offsets(0, 3, 33, 0, 8, 1, dtype="int32")
    return {
        "attention_masked": attend(query, key, value, hidden, heads=shared).but(fused=True),
        "attention_cache": attend(
            *(query, key, value, None, np.int32([35, 2])),
            heads=dataclasses.replace(shared, causal="end", zero_if_masked=True),
        )
        .but(knobs={"rows": 2})
        .spoiled(2, unfilled, np.nan, ""),
        "attention_wide": attend(*halves, heads=Heads(1, 1, 140, 140, 0.1)),
        "attention_tensor": attend(
            *(
                _small(1, *shape, dtype="float16")
                for shape in ((2, 70, 24), (1, 37, 24), (1, 37, 40))
            ),
            data(1, 1, 70, 37, dtype="float16"),
            heads=Heads(2, 1, 24, 40, 2.0),
        ),
        "attention_causal": attend(*[side_by_side] * 3, heads=causal),
        "attention_hidden_nan": attend(
            *(_small(1, 1, rows, 16, dtype="float16") for rows in (20, 45, 45)),
            heads=Heads(1, 1, 16, 16, 2.0, causal="end", window=9),
        ).spoiled(2, 3 * 16, np.nan, ""),
        "attention_dynamic": attend(
            *[rows[None]] * 3, data(1, 1, 45, 45, dtype="bool"), heads=joint
        ).but(dynamic=["query", "key", "value", "mask"], knobs={"rows": 8}),
        "attention_ragged": _op("sequence_attention")(
            rows, rows, rows, offsets, offsets, heads=joint
        ),
    }


def _all() -> dict[str, Case]:
    """The cases above, and the typical sample of each op that they leave out."""
    cases = _pools() | _copies() | _ragged() | _products() | _rows() | _attention()
    covered = {case.op for case in cases.values()}
    for name, samples in _SAMPLES.items():
        if (op := name.removeprefix("ext.")) not in covered:
            cases[f"op_{op}"] = Case(op, samples[0])
    return cases


CASES = _all()
