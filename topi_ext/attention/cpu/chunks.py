"""Which keys a lone query meets, and which thread takes each chunk of them; see `lone`."""

from collections.abc import Callable

from ...builder.nest import Array
from ...compat import Expr
from ...scalar import Int, ceil_div, maximum, minimum, part_of, product, ravel, select, unravel
from ...vectors import constant, lanes_of
from . import lone
from .kernel import Kernel, Span


def by_chunks(kernel: Kernel, batch: Int, queries: Int, sequence_of: Callable[[Int], Span]) -> None:
    """All queries one by one. Threads share the chunks of keys, whose parts are then merged."""
    nest, cpu, heads, size = kernel.nest, kernel.cpu, kernel.heads, lone.part_size(kernel.heads)
    group, room = heads.heads // heads.key_heads, _most_chunks(kernel)
    parts = nest.allocate(
        maximum(batch * queries * heads.heads * room, 1) * size, "float32", "global", "parts"
    )
    longest = nest.variable(constant(0, "int64"))
    for item in nest.range(batch):
        longest.set(maximum(longest.value, sequence_of(item).keys[1]))
    chunks = nest.keep(minimum(ceil_div(longest.value, lone.CHUNK), room))
    shape = [batch, heads.key_heads, chunks, queries]
    cycles = batch * heads.key_heads * longest.value * ((heads.size + heads.value_size) // 2)

    def first_part(item: Int, head: Int, query: Int) -> Int:
        return nest.keep(ravel([item, query, head], [batch, queries, heads.heads]) * room * size)

    for task, tasks in cpu.spread(nest, cycles):
        for number in nest.range(*map(nest.keep, part_of(product(shape), task, tasks))):
            item, head, chunk, query = map(nest.keep, unravel(number, shape))
            at = first_part(item, head * group, query) + chunk * size
            _chunk(kernel, sequence_of(item), head * group, group, query, chunk, parts, at)
    shape = [batch, queries, heads.heads]
    for task, tasks in cpu.spread(nest, product(shape) * chunks * heads.value_size // 8):
        for number in nest.range(*map(nest.keep, part_of(product(shape), task, tasks))):
            item, query, head = map(nest.keep, unravel(number, shape))
            _merge(kernel, sequence_of(item), head, query, parts, first_part(item, head, query))


def _most_chunks(kernel: Kernel) -> Int:
    keys = kernel.views[1].shape[-2]
    return ceil_div(minimum(keys, kernel.heads.window) if kernel.heads.window else keys, lone.CHUNK)


def _seen(kernel: Kernel, sequence: Span, query: Int) -> tuple[Int, Int]:
    """The first key that a query sees, and how many."""
    first, end = kernel.heads.span(query, sequence.queries[1], sequence.keys[1])
    return kernel.nest.keep(first), kernel.nest.keep(maximum(end - first, 0))


def _chunk(
    kernel: Kernel,
    sequence: Span,
    head: Int,
    group: int,
    query: Int,
    chunk: Int,
    parts: Array,
    at: Int,
) -> None:
    """The parts of a query in `group` heads from `head` on, if it sees any of the chunk."""
    nest, (first, count) = kernel.nest, _seen(kernel, sequence, query)
    nest.method("chunks")
    first, count = nest.keep(first + chunk * lone.CHUNK), nest.keep(count - chunk * lone.CHUNK)

    def masked(number: Int, key: Int, score: Expr) -> Expr:
        return kernel.masked(
            score, kernel.term(sequence, head + number, query, first + key, lanes_of(score))
        )

    for _ in nest.when(count > 0):
        place = kernel.places[0]
        pitches = [
            place.origin(0, 1, 0) - place.origin(0, 0, 0),
            *(x.pitch for x in kernel.places[1:3]),
        ]
        origins = [
            kernel.origin(sequence, head, *each) for each in enumerate((query, first, first))
        ]
        queries, keys, values = map(lone.Rows, kernel.views, origins, pitches)
        onward = kernel.places[1].origin(0, 1, 0) - kernel.places[1].origin(0, 0, first)
        following = nest.keep(
            keys.origin + select(count > lone.CHUNK, lone.CHUNK * keys.pitch, onward)
        )
        sizes = group, nest.keep(minimum(count, lone.CHUNK))
        work = lone.Chunk(
            nest,
            kernel.cpu,
            kernel.heads,
            *sizes,
            queries,
            keys,
            values,
            following,
            masked if kernel.mask else None,
        )
        work.emit(
            parts, nest.keep(at), nest.keep(_most_chunks(kernel) * lone.part_size(kernel.heads))
        )


def _merge(kernel: Kernel, sequence: Span, head: Int, query: Int, parts: Array, first: Int) -> None:
    count = kernel.nest.keep(ceil_div(_seen(kernel, sequence, query)[1], lone.CHUNK))
    origin = kernel.origin(sequence, head, 3, query)
    for column, value in lone.merged(kernel.nest, kernel.cpu, kernel.heads, parts, first, count):
        kernel.output.store(origin + column, value)


def alone(kernel: Kernel, sequence: Span, head: Int, query: Int) -> None:
    """One query, on this thread."""
    nest, size = kernel.nest, lone.part_size(kernel.heads)
    parts = nest.scratch(maximum(_most_chunks(kernel), 1) * size, "float32", "parts")
    for chunk in nest.range(ceil_div(_seen(kernel, sequence, query)[1], lone.CHUNK)):
        _chunk(kernel, sequence, head, 1, query, chunk, parts, chunk * size)
    _merge(kernel, sequence, head, query, parts, 0)
