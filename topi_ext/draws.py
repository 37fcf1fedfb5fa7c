"""A number that differs from call to call, from which random ops derive theirs."""

from typing import Any

from tvm import te

from . import compat
from .builder.lowering import loop_nest
from .builder.nest import Nest
from .builder.views import Output, View
from .compat import Tensor, tir
from .order.lines import each_line
from .vectors import convert


def draw(seed: Tensor, **_: Any) -> Tensor:
    """That of the first call, if it repeats."""
    return te.compute((), lambda: seed(), name="draw")


@loop_nest()
def schedule(
    nest: Nest, machine: Any, seed: View, output: Output, *, repeats: bool, **_: Any
) -> None:
    """The host counts the calls, in the library's own memory."""
    word, scope = compat.static_word()
    count = nest.variable(tir.const(0, "int32"))
    earlier, inner = tir.BufferLoad(word, [0]), count.buffer
    steps = tir.BufferStore(inner, earlier, [count.slot]), tir.BufferStore(word, earlier + 1, [0])
    nest.emit(scope(compat.sequence(steps)))
    number = convert(count.value, "int64") << 32
    if not repeats:
        number += convert(tir.call_extern("int32", "getpid"), "int64") << 16
        number ^= convert(tir.call_extern("int32", "clock"), "int64")
    for _thread, _line, store in each_line(nest, machine, [seed], output, 1, 8):
        store(0, seed.load(0) + number)
