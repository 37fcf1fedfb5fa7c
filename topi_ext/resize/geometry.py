"""Where in the input each output of a resize lies, by ONNX's rules and in its float32."""

from dataclasses import dataclass

import numpy as np

from .. import compat
from ..compat import Expr, tir
from ..scalar import Int, as_expr, clamp, equal, known, maximum, minimum
from ..vectors import constant, convert, like

METHODS = ("nearest", "linear")
COORDINATES = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
    *("align_corners", "asymmetric", "tf_half_pixel_for_nn"),
)
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def _real(value: Int) -> Expr:
    return constant(float(value), "float32") if known(value) else convert(value, "float32")


def _opaque(value: Expr) -> Expr:
    """A positive `value`. TVM would multiply by its inverse, and gives CUDA only seven digits."""
    if not isinstance(value, tir.FloatImm):
        return value
    exact = np.float32(value.value)
    rough = np.float32(f"{exact:.3e}")
    return compat.unfolded_abs(like(value, float(rough))) + like(value, float(exact - rough))


def scaled(extent: Int, scale: float) -> Int:
    """The outputs of an axis that is resized by `scale`."""
    if known(extent):
        return int(np.float32(extent) * np.float32(scale))
    return (
        extent * int(scale)
        if scale == int(scale)
        else convert(_real(extent) * _opaque(constant(scale, "float32")), "int64")
    )


@dataclass(frozen=True)
class Stretch:
    """One axis. A `scale` of 0 stands for the ratio of the extents."""

    extent: Int
    outputs: Int
    scale: float
    coordinates: str

    def position(self, output: Int) -> Expr:
        """Where an output lies, in units of the input."""
        at, extent, outputs = map(_real, (output, self.extent, self.outputs))
        scale = _opaque(like(at, self.scale) if self.scale else outputs / extent)
        half = like(at, 0.5)
        if self.coordinates == "align_corners":
            return at * _real(self.extent - 1) / _opaque(_real(maximum(self.outputs - 1, 1)))
        if self.coordinates == "asymmetric":
            return at / scale
        centre = (at + half) / scale
        if self.coordinates == "pytorch_half_pixel":
            return tir.Select(as_expr(equal(self.outputs, 1), "bool"), like(at, 0), centre - half)
        if self.coordinates == "half_pixel_symmetric":
            centre = extent * half * (like(at, 1) - outputs / (scale * extent)) + centre
        return centre if self.coordinates == "tf_half_pixel_for_nn" else centre - half

    def nearest(self, output: Int, rounding: str) -> Int:
        """The input that an output takes."""
        at = self.position(output)
        nudge = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
        whole = tir.ceil if rounding in ("round_prefer_floor", "ceil") else tir.floor
        return clamp(convert(whole(at + like(at, nudge)), "int64"), 0, self.extent - 1)

    def between(self, output: Int) -> tuple[Int, Int, Expr]:
        """The two inputs around an output, and the weight of the second."""
        at = tir.Min(tir.Max(self.position(output), _real(0)), _real(self.extent - 1))
        low = convert(at, "int64")
        return low, minimum(low + 1, self.extent - 1), at - _real(low)
