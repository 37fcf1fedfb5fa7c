"""Copying rows that are shorter than a vector, on a CPU: a shuffle takes several at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..builder.nest import Nest
from ..builder.shuffles import covering, gathered
from ..builder.views import Output, View
from ..scalar import Int, estimate, known, quotient
from ..targets.cpu import LINE_BYTES, Cpu
from ..vectors import bits_of, fitting_lanes, holding_lanes

#: One store for so many rows repays a shuffle for each. Lone rows are unrolled as often.
_MANY = 4


@dataclass(frozen=True)
class ShortRows:
    """Rows that lie `stride` apart in the input, and end to end in the output."""

    #: Of the elements of one row, in the input.
    offsets: Sequence[int]
    stride: int
    lanes: int
    #: How many of the last loops of the copy make up a row.
    loops: int
    #: Whether lanes that are written again may hold other elements, as no fused op sees them.
    loose: bool

    @classmethod
    def of(cls, cpu: Cpu, output: Output, loops: Sequence[tuple[Int, Int]]) -> "ShortRows | None":
        """For a copy whose `loops` are (count, stride in the input); None if it would not pay."""
        bits = bits_of(output.dtype)
        # Few CPUs can move a byte or a word from one 128 bits to another.
        lanes, offsets = cpu.lanes(output.dtype) if bits >= 32 else 128 // bits, [0]
        for taken, (count, stride) in enumerate(reversed(loops)):
            if not known(stride):
                return None
            if known(count) and count * len(offsets) < lanes and taken < len(loops) - 1:
                offsets = [i * stride + at for i in range(count) for at in offsets]
                continue
            line = 8 * LINE_BYTES // bits
            if abs(stride) >= line > 2 * len(offsets):  # a load of a whole line would touch two
                lanes = min(lanes, line // 2)
            room = fitting_lanes(lanes, estimate(count, lanes) * len(offsets))
            widths = room, min(holding_lanes(len(offsets)), room)
            options = (cls(offsets, stride, each, taken, not output.epilogue) for each in widths)
            best = next((each for each in options if each._pays), None)
            return best if output.first_dense_axis() == 0 else None
        return None

    def copy(
        self, nest: Nest, data: View, source: Int, output: Output, target: Int, count: Int
    ) -> None:
        """`count` rows. A vector runs on into the next rows, which are then written again."""
        nest.method("short rows")
        size, lanes, output = len(self.offsets), self.lanes, output.within(0)

        def move(row: Int, skipped: int, width: int, spare: int = 0) -> None:
            start, offsets = source + row * self.stride, self._from(skipped, width)
            output.store(target + row * size + skipped, gathered(data.load, start, offsets, spare))

        for enough in nest.branch(count * size >= lanes):
            if not enough:
                for row in nest.range(count):
                    for at in range(size):
                        move(row, at, 1)
                continue
            steps = quotient(count * size - lanes, self._together * size) + 1
            for first, some in nest.cover(steps, _MANY if self._together == 1 else 1):
                for step in range(some):
                    move((first + step) * self._together, 0, lanes, self._spare)
            for _ in nest.when(lanes % size > 0 or count % self._together > 0):
                move(count, -lanes, lanes)

    @property
    def _together(self) -> int:
        return self.lanes // len(self.offsets)

    @property
    def _spare(self) -> int:
        return self.lanes % len(self.offsets) * self.loose

    @property
    def _pays(self) -> bool:
        """A row that is one run moves well enough by itself, unless loads or stores are saved."""
        size = len(self.offsets)
        if not (self.loops and 0 < size < self.lanes):
            return False
        loads = len(covering(self._from(0, self.lanes), self._spare))
        saves = loads == 1 or loads < self._together or self._together >= _MANY
        return saves or list(self.offsets) != list(range(size))

    def _from(self, first: int, count: int) -> list[int]:
        """Where `count` elements of the output lie in the input, from the start of a row."""
        places = (divmod(at, len(self.offsets)) for at in range(first, first + count))
        return [row * self.stride + self.offsets[at] for row, at in places]
