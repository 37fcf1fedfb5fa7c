"""One layer of a packed convolution: its geometry, its method, and how its weights lie."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..activation.compute import Activation
from ..builder.checks import require
from ..builder.scalar import Int, fold
from ..matmul.panels import Panels
from ..window import Slide, Window
from . import transforms

#: Each channel follows from the one of the same number.
CHANNELWISE = ("depthwise", "max")
#: By method, the side of an output tile.
WINOGRAD = {"winograd2": 2, "winograd4": 4}
METHODS = ("direct", "transposed", *CHANNELWISE, *WINOGRAD)


class Layer(NamedTuple):
    """It is stored in modules as a plain tuple, so new fields go last and have defaults.

    Attributes
    ----------
    method : One of `METHODS`. ``max`` is a max pool, which has no weights.
    kernel, strides, padding, dilation : As in a `Window`. The padding of a transposed layer is
        cut off its output, and may be negative.
    lanes, vectors : Of the `Panels` that each group's weights are packed in.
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

    @property
    def panels(self) -> Panels:
        """How the outputs of one group are cut."""
        return Panels(self.outputs // self.groups, self.lanes, self.vectors)

    @property
    def taps(self) -> int:
        """The cells of the kernel."""
        return math.prod(self.kernel)

    @property
    def depth(self) -> int:
        """The rows of weights in a panel, below its biases."""
        cells = (WINOGRAD[self.method] + 2) ** 2 if self.method in WINOGRAD else self.taps
        return cells * self.inputs // self.groups

    @property
    def size(self) -> int:
        """The number of packed weights."""
        if self.method in CHANNELWISE:
            return (1 + self.taps) * self.outputs * (self.method != "max")
        return self.groups * self.panels.count * (1 + self.depth) * self.panels.width

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel follows from the input pixel in its place."""
        unpadded = isinstance(self.padding, str) or not any(self.padding)
        return self.method == "direct" and unpadded and {*self.kernel, *self.strides} <= {1}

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

    def pack(self, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """Weights [*kernel, inputs of a group, outputs] and biases, as the kernel reads them."""
        if self.method == "max":
            return np.zeros(0, "float32")
        if self.method in WINOGRAD:
            weight = transforms.weights(WINOGRAD[self.method], weight)
        rows = np.concatenate([bias[None], weight.reshape(-1, self.outputs)], dtype="float32")
        if self.method in CHANNELWISE:
            return rows.ravel()
        return np.concatenate(
            [self.panels.pack(each).ravel() for each in np.hsplit(rows, self.groups)]
        )
