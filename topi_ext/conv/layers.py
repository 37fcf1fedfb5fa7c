"""One layer of a packed convolution: its geometry, its method, and how its weights lie."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..activation.compute import Activation
from ..builder.checks import require
from ..matmul import words
from ..matmul.formats import Format, to_bfloat16
from ..matmul.panels import Panels
from ..scalar import Int, ceil_div, fold
from ..window import Slide, Window
from . import transforms

#: Each vector of channels follows from the one in the same place.
CHANNELWISE = ("depthwise", "grouped", "max")
#: The methods for 3×3 windows that are named after their `tiles`.
SQUARES = {"winograd2": ((2, 3), (2, 3)), "winograd4": ((4, 3), (4, 3))}
METHODS = ("direct", "adaptive", "transposed", *CHANNELWISE, "winograd", *SQUARES)
#: The layer makes uint8 of floats, over the range that it finds in them, and scales its sums back.
DYNAMIC = ("float32", 0)


class Blend(NamedTuple):
    """A quantized sum: ``steps * own + residual * other + shift``, clipped, rounded, plus `zero`.

    The steps are the layer's own integers, less their zero point.
    """

    own: float
    other: float
    shift: float
    low: float
    high: float
    zero: int


class Layer(NamedTuple):
    """It is stored in modules as a plain tuple, so new fields go last and have defaults.

    Attributes
    ----------
    method : One of `METHODS`. ``max`` is a max pool, which has no weights. ``grouped`` has
        several whole groups in a vector. ``adaptive`` is packed as ``direct``, and is that or
        ``winograd4`` by the size of the image.
    kernel, strides, padding, dilation : As in a `Window`. The padding of a transposed layer is
        cut off its output, and may be negative.
    lanes, vectors : Of the `Panels` that each group's weights are packed in.
    quantized_input : The dtype and zero point of an input of integers, or `DYNAMIC`. The weights
        are then integers too, and each exact sum has a scale and a shift.
    operand_dtype : The dtype in which the input meets the weights. See `words`.
    quantized_output : The dtype and zero point of a result of integers. For 8 bits, the activation
        clips to their range. For int32, the sums are left as they are.
    blend : Of a last layer whose residual is 8-bit like its result: a `Blend`.
    biased : Whether biases are packed. Only a direct layer of floats may go without.
    storage : Of a direct layer of one group whose weights are narrow: their `Format`.
    tiles : Of a ``winograd`` layer: the outputs and taps of its `Transform` along each axis.
    height, share : The rows of its register tile, and the share of the cache that a box takes. At
        0, a rule picks them.
    sparse : Whether a direct layer of one group may skip the zeros of its input. Its weights must
        then be finite floats.
    """

    method: str
    inputs: int
    outputs: int
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    padding: Any
    dilation: tuple[int, ...]
    groups: int = 1
    lanes: int = 1
    vectors: int = 1
    activation: Activation = ()
    quantized_input: tuple[Any, ...] = ()
    operand_dtype: str = "float32"
    quantized_output: tuple[Any, ...] = ()
    blend: tuple[Any, ...] = ()
    biased: bool = True
    storage: tuple[Any, ...] = ()
    tiles: tuple[tuple[int, int], ...] = ()
    height: int = 0
    share: float = 0
    sparse: bool = False

    @property
    def stored(self) -> tuple[Any, ...]:
        """As an attribute. From `storage` on, idle fields are left out, as tuning logs have it."""
        used = [at + 1 for at, value in enumerate(self) if value]
        return self[: max(*used, self._fields.index("storage"))]

    @property
    def label(self) -> str:
        """Its method, as a profile shows it."""
        sides = "x".join(str(outputs) for outputs, _ in self.tiles)
        method = "sparse" if self.sparse else self.method
        return method + sides + "-bfloat16" * self.rounds_operands

    @property
    def description(self) -> str:
        """What it computes, whatever its method."""
        kind = "conv" if self.kernel else "matmul"
        kind = self.method if self.method in ("max", "transposed") else kind
        dtype = self.quantized_input[0] + "-quantized" if self.quantized_input else ""
        window = [
            f"{name}={'x'.join(map(str, values))}"
            for name in ("kernel", "strides", "dilation")
            if set(values := getattr(self, name)) - {1}
        ]
        parts = [kind, dtype or self.format.dtype * bool(self.format.block)]
        parts += [f"{self.inputs}>{self.outputs}", *window]
        parts += [f"groups={self.groups}" * (self.groups > 1), *self.activation[:1]]
        return " ".join(filter(None, parts))

    @property
    def rounds_inputs(self) -> bool:
        """Whether it multiplies inputs that have been rounded to integers."""
        return bool(self.quantized_input or self.format.rounded)

    @property
    def rounds_operands(self) -> bool:
        """Whether it rounds both operands to bfloat16, and multiplies them in pairs."""
        return self.operand_dtype == words.BFLOAT16

    @property
    def cuts(self) -> list[transforms.Cut]:
        """How Winograd's method takes each axis; empty for any other method."""
        tiles = itertools.starmap(transforms.Transform, SQUARES.get(self.method, self.tiles))
        return list(map(transforms.Cut, tiles, self.kernel, self.strides, self.dilation))

    def tiled(self, tiles: tuple[tuple[int, int], ...]) -> "Layer":
        """With Winograd's method."""
        is_square = self.kernel == (3, 3) and {*self.strides, *self.dilation, self.groups} == {1}
        named = [name for name, each in SQUARES.items() if each == tiles and is_square]
        return self._replace(method=named[0] if named else "winograd", tiles=() if named else tiles)

    @property
    def format(self) -> Format:
        """How its weights lie."""
        return Format(*self.storage)

    @property
    def panels(self) -> Panels:
        """How the outputs of one group are cut."""
        return Panels(self.outputs // self.groups, self.lanes, self.vectors)

    @property
    def taps(self) -> int:
        """The cells of the kernel."""
        return math.prod(self.kernel)

    @property
    def joined(self) -> int:
        """How many taps of a row lie end to end in an image that has only this layer's channels."""
        return self.kernel[-1] if self.kernel and self.groups == self.dilation[-1] == 1 else 1

    @property
    def depth(self) -> int:
        """The rows of weights in a panel."""
        inputs = self.inputs // self.groups
        if cuts := self.cuts:
            return math.prod(cut.transform.points * cut.pieces for cut in cuts) * inputs
        return (
            self.taps
            // self.joined
            * ceil_div(self.joined * inputs, words.per_word(self.operand_dtype))
        )

    @property
    def rows(self) -> int:
        """All rows of a panel: where its sums start, its weights, and any scales and shifts."""
        if self.storage:
            width = self.panels.width
            return self.biased + ceil_div(self.format.words(self.depth, width), width)
        return (
            0 if self.method == "max" else self.biased + self.depth + 2 * bool(self.quantized_input)
        )

    @property
    def is_flat(self) -> bool:
        """Whether each row of weights runs across all outputs, with no panels."""
        depthwise = 1 < self.groups == self.inputs == self.outputs and not self.quantized_input
        return self.method in CHANNELWISE or (self.method == "transposed" and depthwise)

    @property
    def size(self) -> int:
        """The number of packed weights."""
        if self.is_flat:
            return self.rows * self.outputs
        return self.groups * self.panels.count * self.rows * self.panels.width

    @property
    def dtype(self) -> str:
        """That of its result."""
        return self.quantized_output[0] if self.quantized_output else "float32"

    @property
    def is_scaled(self) -> bool:
        """Whether its sums are integers that are scaled and shifted."""
        return bool(self.quantized_input) and self.method != "max" and self.dtype != "int32"

    def blank(self, zero: Int) -> Int:
        """What an input at the zero point `zero` is held as."""
        if words.per_word(self.operand_dtype) < 4:
            return 0
        return zero + 128 * ((self.quantized_input[0] == "int8") - (self.operand_dtype == "int8"))

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel follows from the input pixel in its place."""
        unpadded = isinstance(self.padding, str) or not any(self.padding)
        return self.method == "direct" and unpadded and {*self.kernel, *self.strides} <= {1}

    @property
    def flattened(self) -> "Layer":
        """A pointwise layer, for its pixels along one axis."""
        return self._replace(kernel=(), strides=(), padding=(), dilation=())

    def axes(self, extents: Sequence[Int]) -> list[Slide]:
        """How the window covers each spatial axis. If it is transposed, of the output."""
        if self.method == "transposed":
            return [self._transposed(i, extent) for i, extent in enumerate(extents)]
        if not self.kernel:
            return [Slide(extent, extent, 1) for extent in extents]
        window = Window(self.kernel, self.strides, self.padding, self.dilation)
        return [axis for axis in window.axes(extents).values() if isinstance(axis, Slide)]

    def output_extents(self, extents: Sequence[Int]) -> list[Int]:
        """The spatial extents of the result."""
        transposed = self.method == "transposed"
        return [axis.extent if transposed else axis.outputs for axis in self.axes(extents)]

    def _transposed(self, i: int, extent: Int) -> Slide:
        kernel, stride, dilation = self.kernel[i], self.strides[i], self.dilation[i]
        before, after = self.padding[i :: len(self.kernel)]
        size = fold((extent - 1) * stride + ((kernel - 1) * dilation + 1 - before - after))
        require(extent > 0, "a spatial axis of size {} has nothing to spread", extent)
        require(size > 0, "padding {} leaves no output", self.padding)
        return Slide(size, extent, kernel, stride, dilation, before, after)

    def pack(
        self,
        weight: np.ndarray,
        bias: np.ndarray,
        scale: Any = 1,
        offset: Any = 0,
        blocks: Any = None,
        zeros: Any = None,
    ) -> np.ndarray:
        """Weights [*kernel, inputs of a group, outputs] and biases, as the kernel reads them.

        A layer of integers computes ``(sum + offset) * scale + bias``. Its words are stored by
        their bits, among the floats. Weights in blocks have scales `blocks` and zero points
        `zeros`, of shape [blocks, outputs].
        """
        if self.method == "max":
            return np.zeros(0, "float32")
        weight = transforms.weights(self.cuts, weight) if self.cuts else weight
        weight = weight.reshape(-1, self.outputs)
        if self.storage:
            return self._pack_narrow(
                weight, bias, None if blocks is None else blocks * scale, zeros
            )
        if self.rounds_operands:
            weight = words.pack(to_bfloat16(weight)[None], self.operand_dtype).view("float32")
        parts = (
            [offset, weight, scale, bias]
            if self.quantized_input
            else [bias] * self.biased + [weight]
        )
        if self.quantized_input and self.operand_dtype != "float32":
            blank = 1 if self.quantized_input == DYNAMIC else self.blank(self.quantized_input[1])
            start = (offset - blank * weight.sum(0, "int64")).astype("int32")
            runs = weight.reshape(self.taps // self.joined, -1, self.outputs)
            parts[:2] = (
                each.view("float32") for each in (start, words.pack(runs, self.operand_dtype))
            )
        rows = np.vstack(
            [each if np.ndim(each) else np.full(self.outputs, each) for each in parts],
            dtype="float32",
        )
        if self.is_flat:
            return rows.ravel()
        del weight, parts
        groups = [self.panels.pack(each).ravel() for each in np.hsplit(rows, self.groups)]
        return np.concatenate(groups) if groups[1:] else groups[0]

    def _pack_narrow(self, weight: np.ndarray, bias: Any, scales: Any, zeros: Any) -> np.ndarray:
        shape = self.panels
        packed = np.zeros((shape.count, self.rows * shape.width), "float32")
        if self.biased:
            packed[:, : shape.width] = shape.pack(bias)
        words = self.format.pack(shape, weight, scales, zeros)
        packed[:, self.biased * shape.width :][:, : words.shape[1]] = words
        return packed.ravel()
