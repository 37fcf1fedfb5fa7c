"""The geometry of pooling: which input cells each output sees."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import layout as layouts
from .builder.checks import require
from .scalar import Int, all_of, as_expr, ceil_div, fold, known, maximum, minimum, quotient, select

_AUTO_PADDING = ("SAME_UPPER", "SAME_LOWER", "VALID")
#: With this bound on every attribute, no position overflows 32 bits.
MAX_REACH = 2**29


@dataclass(frozen=True)
class Slide:
    """A window that slides along one axis. Tap t of output o is `start(o) + t * dilation`."""

    extent: Int
    outputs: Int
    kernel: Int
    stride: int = 1
    dilation: int = 1
    before: Int = 0
    after: Int = 0

    def start(self, output: Int) -> Int:
        """The position of the first tap, which may lie in the padding."""
        return fold(output * self.stride - self.before)

    def taps(self, output: Int) -> tuple[Int, Int]:
        """The range of taps that fall on the input."""
        start = self.start(output)
        first = ceil_div(maximum(-start, 0), self.dilation) if self.clips_start else 0
        stop = self._taps_before(self.extent, start) if self.clips_end else self.kernel
        return first, stop

    def count(self, output: Int, include_pad: bool = False) -> Int:
        """The taps on the input, or on the padded input; never those that ceil mode adds."""
        if not include_pad:
            first, stop = self.taps(output)
            return maximum(stop - first, 0)
        if self._ends_within(self.extent + self.after):
            return self.kernel
        return self._taps_before(self.extent + self.after, self.start(output))

    def first_covering(self, position: Int) -> Int:
        """The first output whose window may hold `position`."""
        reach = (self.kernel - 1) * self.dilation
        return ceil_div(maximum(position + self.before - reach, 0), self.stride)

    @property
    def most_covering(self) -> Int:
        """An upper bound on the outputs from `first_covering` to the last that holds a position."""
        return minimum(quotient((self.kernel - 1) * self.dilation, self.stride) + 1, self.outputs)

    @property
    def is_padded(self) -> bool:
        """Whether there may be padding at either end."""
        return any(not known(each) or each for each in (self.before, self.after))

    @property
    def clips_start(self) -> bool:
        """Whether a window may start before the input."""
        return not known(self.before) or self.before > 0

    @property
    def clips_end(self) -> bool:
        """Whether a window may end after the input."""
        return not self._ends_within(self.extent)

    @property
    def may_be_empty(self) -> bool:
        """Whether a window may miss the input altogether."""
        if not (self.clips_start or self.clips_end):
            return False
        if not known(self.extent, self.outputs, self.before):
            return True
        reach = (self.kernel - 1) * self.dilation
        outside = self.before > reach or self.start(self.outputs - 1) >= self.extent
        straddles = self.dilation > self.extent and self.before > 0
        return bool(outside or straddles)

    @property
    def is_identity(self) -> bool:
        """Whether each output sees just the input at its own position."""
        plain = known(self.kernel, self.before) and (self.kernel, self.stride) == (1, 1)
        return plain and self.before == 0 and known(self.after) and self.after == 0

    @property
    def is_whole(self) -> bool:
        """Whether there is one output, and it sees the whole axis and no padding."""
        sizes = (self.extent, self.outputs, self.kernel, self.before, self.after)
        if self.kernel is self.extent and known(self.outputs, self.before, self.after):
            sizes = (1, self.outputs, 1, self.before, self.after)
        whole = known(*sizes) and sizes == (sizes[0], 1, sizes[0], 0, 0)
        return whole and (self.dilation == 1 or sizes[0] == 1)

    def _taps_before(self, limit: Int, start: Int) -> Int:
        return minimum(ceil_div(maximum(limit - start, 0), self.dilation), self.kernel)

    def _ends_within(self, limit: Int) -> bool:
        if self.is_whole:
            return True
        last = fold(self.start(self.outputs - 1) + (self.kernel - 1) * self.dilation)
        return known(last, limit) and last < limit


@dataclass(frozen=True)
class Bins:
    """Adaptive pooling along one axis: nearly equal bins that together cover it."""

    extent: Int
    outputs: int
    dilation = 1
    may_be_empty = is_identity = is_whole = False

    def start(self, output: Int) -> Int:
        """The position of the first tap."""
        return quotient(self._scaled(output), self.outputs)

    def taps(self, output: Int) -> tuple[Int, Int]:
        """The range of taps."""
        return 0, self.count(output)

    def count(self, output: Int, include_pad: bool = False) -> Int:
        """The number of taps."""
        return fold(ceil_div(self._scaled(output + 1), self.outputs) - self.start(output))

    @property
    def kernel(self) -> Int:
        """An upper bound on the number of taps."""
        if known(self.extent) and self.outputs <= 64:
            return max(map(self.count, range(self.outputs)))
        return minimum(ceil_div(self.extent, self.outputs) + 1, self.extent)

    def first_covering(self, position: Int) -> Int:
        """The first output whose bin holds `position`."""
        return quotient(as_expr(position) * self.outputs, self.extent)

    @property
    def most_covering(self) -> Int:
        """An upper bound on the outputs whose bins hold a position."""
        return minimum(ceil_div(self.outputs, self.extent) + 1, self.outputs)

    def _scaled(self, output: Int) -> Int:
        fits = known(output) or (known(self.extent) and (self.extent + 1) * self.outputs < 2**31)
        return (output if fits else as_expr(output)) * self.extent


Axis = Slide | Bins


@dataclass(frozen=True)
class Window:
    """The attributes of a pool, for any number of pooled axes.

    Attributes
    ----------
    kernel, strides, dilation : one int per pooled axis. Strides and dilation default to 1.
    padding : all the starts, then all the ends; or SAME_UPPER, SAME_LOWER or VALID.
    ceil_mode : round the number of outputs up, unless the last window starts past the input.
    keep_last : with `ceil_mode`, keep that window too, as Paddle and stock Relay do.
    output_size : given instead of a kernel, makes the pool adaptive. -1 keeps an extent.
    layout : where the pooled axes are. By default they come last.
    """

    kernel: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    padding: tuple[int, ...] | str = ()
    dilation: tuple[int, ...] = ()
    ceil_mode: bool = False
    keep_last: bool = False
    output_size: tuple[int, ...] = ()
    layout: str = ""

    @property
    def rank(self) -> int:
        """The number of pooled axes."""
        return len(self.kernel or self.output_size)

    def layout_for(self, rank: int) -> str:
        """The layout of data of `rank`."""
        return self.layout or layouts.channels_first(rank, self.rank)

    def positions(self, rank: int) -> tuple[int, ...]:
        """The pooled axes of data of `rank`, in the order D, H, W."""
        self.validate()
        return layouts.spatial_axes(self.layout_for(rank), rank, self.rank)

    def axes(self, shape: Sequence[Int]) -> dict[int, Axis]:
        """How each pooled axis of `shape` is covered, by position, in the order D, H, W."""
        positions = self.positions(len(shape))
        names = layouts.axis_names(self.layout_for(len(shape)))
        cover = self._bins if self.output_size else self._slide
        return {at: cover(i, shape[at], names[at]) for i, at in enumerate(positions)}

    def output_shape(self, shape: Sequence[Int]) -> tuple[Int, ...]:
        """The shape that pooling data of `shape` gives."""
        axes = self.axes(shape)
        return tuple(axes[at].outputs if at in axes else size for at, size in enumerate(shape))

    def unpooled_shape(self, shape: Sequence[Int]) -> tuple[Int, ...]:
        """The smallest shape that pools to `shape`."""
        result = list(shape)
        for i, at in enumerate(self.positions(len(shape))):
            stride, _, reach = self._steps(i)
            result[at] = fold((shape[at] - 1) * stride + reach - sum(self._padding(i, 0)))
            require(result[at] > 0, "padding {} leaves no output", self.padding)
        return tuple(result)

    def validate(self) -> None:
        """Refuse attributes that fit no input."""
        rank = self.rank
        require(1 <= rank <= 3, "pools over 1 to 3 axes, not {}", rank)
        for name in ("kernel", "strides", "dilation"):
            values = getattr(self, name)
            require(len(values) in (0, rank), "{} {} must have {} entries", name, values, rank)
            require(all(v > 0 for v in values), "{} {} must be positive", name, values)
        sizes = self.output_size
        require(all(v > 0 or v == -1 for v in sizes), "output_size {} must be positive", sizes)
        pads = self.padding
        if isinstance(pads, str):
            require(pads in _AUTO_PADDING, "padding {} is none of {}", pads, _AUTO_PADDING)
            pads = ()
        require(len(pads) in (0, 2 * rank), "padding {} must have {} entries", pads, 2 * rank)
        require(all(v >= 0 for v in pads), "padding {} must not be negative", pads)
        reaches = tuple(self._steps(i)[2] for i in range(len(self.kernel)))
        limited = {
            "dilated kernel": reaches,
            "strides": self.strides,
            "padding": pads,
            "output_size": sizes,
        }
        for name, values in limited.items():
            require(
                max(values, default=0) <= MAX_REACH, "{} {} is over the limit of 2^29", name, values
            )

    def _steps(self, i: int) -> tuple[int, int, int]:
        stride = self.strides[i] if self.strides else 1
        dilation = self.dilation[i] if self.dilation else 1
        return stride, dilation, (self.kernel[i] - 1) * dilation + 1

    def _padding(self, i: int, extent: Int) -> tuple[Int, Int]:
        if self.padding in ((), "VALID"):
            return 0, 0
        if not isinstance(self.padding, str):
            return self.padding[i], self.padding[i + self.rank]
        stride, _, reach = self._steps(i)
        uncovered = 1 if stride == 1 else extent - (ceil_div(extent, stride) - 1) * stride
        need = maximum(reach - uncovered, 0)
        small = quotient(need, 2)
        return (small, need - small) if self.padding == "SAME_UPPER" else (need - small, small)

    def _slide(self, i: int, extent: Int, name: str) -> Slide:
        stride, dilation, reach = self._steps(i)
        before, after = self._padding(i, extent)
        ceil = self.ceil_mode and not str(self.padding).startswith("SAME")
        room = extent + (before + after - reach + (stride - 1 if ceil else 0))
        require(
            all_of(room >= 0, extent > 0),
            "kernel {} does not fit axis {} of size {} with padding {}",
            *(reach, name, extent, (before, after)),
        )
        outputs = quotient(room, stride) + 1
        if ceil and not self.keep_last:
            outputs = select((outputs - 1) * stride >= extent + before, outputs - 1, outputs)
        return Slide(extent, fold(outputs), self.kernel[i], stride, dilation, before, after)

    def _bins(self, i: int, extent: Int, name: str) -> Axis:
        require(extent > 0, "axis {} has size {}: there is nothing to pool", name, extent)
        outputs = self.output_size[i]
        if outputs == -1:
            return Slide(extent, extent, 1)
        if outputs == 1:
            return Slide(extent, 1, extent)
        if known(extent) and extent % outputs == 0:
            return Slide(extent, outputs, extent // outputs, extent // outputs)
        return Bins(extent, outputs)
