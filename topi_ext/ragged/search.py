"""Finding the sequence that holds a row."""

from collections.abc import Callable

from ..builder.nest import Nest
from ..scalar import Int, as_expr, quotient, select


def last_not_after(nest: Nest, count: Int, key: Callable[[Int], Int], value: Int) -> Int:
    """The last i in [0, count) with `key(i) <= value`, for keys that never decrease."""
    low, size = (nest.variable(as_expr(start, nest.index_type)) for start in (0, count))
    for _ in nest.repeat_while(size.value > 1):
        half = nest.keep(quotient(size.value, 2))
        further = select(key(low.value + half) <= value, low.value + half, low.value)
        low.set(as_expr(further, nest.index_type))
        size.set(size.value - half)
    return low.value
