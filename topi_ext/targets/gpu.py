"""What the schedules read from a GPU target, and the two kernels that any GPU can run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from .. import compat
from ..builder import loops, stages
from ..builder.checks import DataCheck
from ..builder.nest import Array, Nest
from ..builder.views import Output, View
from ..compat import Target, Tensor, target_option, tir
from ..scalar import Int, as_expr, ceil_div, clamp, equal, estimate, fold, known, negate, product
from ..vectors import constant
from .grid import Grid
from .warps import Team, team_size

#: The sizes of a block that a tuner may try.
THREADS = (256, 128, 512)
#: About how many threads keep a large GPU busy: half of what an H100 can hold.
BUSY_THREADS = 2**17
#: The same, of blocks that take many registers: two for each multiprocessor.
BUSY_BLOCKS = 256

#: Tensors up to this size leave room in an int32 for padding and for tiles that overhang.
_SMALL = 2**29
_MOST_CHECK_BLOCKS = 256
_LONG_SUM = 128


@dataclass(frozen=True)
class Gpu:
    """A GPU of any make."""

    is_cuda: bool
    max_threads: int
    #: Such as 90 for sm_90; 0 if it is no CUDA GPU.
    capability: int = 0
    index_type: str = "int64"
    is_host = False

    @classmethod
    def of(cls, target: Target) -> "Gpu":
        """The GPU that `target` describes."""
        max_threads = int(target_option(target, "max_num_threads") or THREADS[0])
        arch = re.match(r"sm_(\d+)", str(target_option(target, "arch")))
        return cls(target.kind.name == "cuda", max_threads, int(arch[1]) if arch else 0)

    def grid(
        self, nest: Nest, tensors: Sequence[View | Output], threads: int = THREADS[0]
    ) -> Iterator[Grid]:
        """Kernels over `tensors`. Positions take 32 bits if the shapes show that they can."""
        small = all(estimate(product(each.shape), _SMALL + 1) <= _SMALL for each in tensors)
        grid = Grid(
            nest, "int32" if small else "int64", min(threads, self.max_threads), self.capability
        )
        yield grid
        body = grid.finish()
        nest.emit(compat.with_exact_floats(body) if self.is_cuda else body)

    def fill(
        self, nest: Nest, output: Output, tensor: Tensor, views: Mapping[Tensor, View]
    ) -> None:
        """The default schedule: a thread per element, or a team if these are few and long sums."""
        count = product(output.shape)
        size = _sharers(tensor, count) if self.is_cuda else 1
        for grid in self.grid(nest, [output, *views.values()]):
            if size == 1:
                for (item,) in grid.items(count):
                    indices = grid.coordinates(item, output.shape)
                    grid.write(output, item, [loops.evaluate(grid, tensor, indices, views)])
                continue
            for item, team in Team.launch(grid, count, size):
                indices = grid.coordinates(item, output.shape)
                value = loops.evaluate(grid, tensor, indices, views, team)
                for _ in grid.when(equal(team.member, 0)):
                    grid.write(output, item, [value])

    def verify(self, nest: Nest, checks: Sequence[DataCheck]) -> None:
        """Raise at run time if a check fails.

        One launch and one copy to the host serve all checks, unless one reads where the data
        tells it to: that one waits for the verdict on those before it.
        """
        batch: list[DataCheck] = []
        for check in checks:
            if batch and _follows_data(check):
                self._verify_together(nest, batch)
                batch = []
            batch.append(check)
        if batch:
            self._verify_together(nest, batch)

    def _verify_together(self, nest: Nest, checks: Sequence[DataCheck]) -> None:
        """Each block reports on each check, so no flag needs clearing and none an atomic."""
        grid = Grid(nest, self.index_type, min(THREADS[0], self.max_threads))
        longest = max(estimate(check.count, BUSY_THREADS) for check in checks)
        blocks = clamp(ceil_div(longest, 4 * grid.threads), 1, _MOST_CHECK_BLOCKS)
        verdicts, on_host = compat.host_words(len(checks) * blocks, "verdicts")
        for flags in grid.workspace(len(checks) * blocks, "int32"):
            for block, thread in grid.blocks(blocks, grid.threads):
                failed = grid.shared(len(checks), "int32").array
                for number in grid.stride(len(checks), thread, grid.threads):
                    grid.store(failed, number, constant(0, "int32"))
                grid.barrier()
                sound = [
                    _holds(grid, check, block * grid.threads + thread, blocks * grid.threads)
                    for check in checks
                ]
                for number, holds in enumerate(sound):
                    for _ in grid.when(equal(holds, 0)):
                        grid.store(failed, number, constant(1, "int32"))
                grid.barrier()
                for number in grid.stride(len(checks), thread, grid.threads):
                    grid.store(flags.array, number * blocks + block, failed.load(number))
            grid.emit(compat.download(flags.array.buffer, verdicts, self.is_cuda))
        words = Array(verdicts, "int32", self.index_type)
        for number, check in enumerate(checks):
            for block in grid.range(blocks):
                grid.require(equal(words.load(number * blocks + block), 0), check.message)
        nest.emit(on_host(grid.finish()))


def _sharers(tensor: Tensor, count: Int) -> int:
    """How many threads share the reduction of each of the `count` elements of `tensor`."""
    if not stages.is_reduction(tensor):
        return 1
    extents = [axis.dom.extent for axis in tensor.op.body[0].axis]
    if not all(known(fold(each)) or isinstance(each, tir.Var) for each in extents):
        return 1  # they may differ from one element to the next
    length = product(estimate(each, _LONG_SUM) for each in extents)
    most = min(BUSY_THREADS // max(estimate(count, 1024), 1), 512)
    return team_size(length, 8, most) if length >= _LONG_SUM else 1


def _holds(grid: Grid, check: DataCheck, first: Int, step: int) -> Int:
    """1 if `check` holds at first, first + step, ..., else 0."""
    holds = grid.variable(constant(1, "int32"))
    for index in grid.stride(check.count, first, step):
        for _ in grid.when(negate(check.holds(index))):
            holds.set(constant(0, "int32"))
    return holds.value


def _follows_data(check: DataCheck) -> bool:
    """Whether the addresses that `check` reads depend on what is in memory."""
    condition = as_expr(check.holds(tir.Var("index", "int64")), "bool")
    addresses = [index for load in compat.loads_in(condition) for index in load.indices]
    return any(compat.loads_in(each) for each in [*addresses, check.count] if not known(each))
