"""Non-maximum suppression: of boxes in order, those that overlap none that was chosen before."""

from collections.abc import Sequence
from typing import Any

from tvm import te

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..compat import Expr, Tensor, tir
from ..scalar import Bool, Int, all_of, as_expr, clamp, dims, minimum, product, quotient, select
from ..vectors import like
from .lines import Store, each_line

Box = Sequence[tuple[Expr, Expr]]


def _box(nest: Nest, boxes: View, image: Int, number: Int, centred: bool) -> Box:
    """Its start and end along each axis."""
    values = [nest.keep(boxes[image, number, at]) for at in range(4)]
    pairs = list(zip(values[:2], values[2:], strict=True))
    if centred:
        return [(at - size * like(at, 0.5), at + size * like(at, 0.5)) for at, size in pairs]
    return [(tir.Min(a, b), tir.Max(a, b)) for a, b in pairs]


def _overlaps(nest: Nest, a: Box, b: Box, most: Expr) -> Bool:
    """Whether their intersection is more than a share `most` of their union."""

    def area(box: Box) -> Expr:
        height, width = (tir.Max(end - start, like(end, 0)) for start, end in box)
        return nest.keep(height * width)

    shared = area([(tir.Max(m[0], n[0]), tir.Min(m[1], n[1])) for m, n in zip(a, b, strict=True)])
    return all_of(shared > like(shared, 0), shared / (area(a) + area(b) - shared) > most)


def _choose(
    nest: Nest, inputs: Sequence[View], chosen: View, store: Store, line: Int, centred: bool
) -> None:
    (boxes, order, counts, most, overlap), length = inputs, chosen.shape[2]
    image, start = nest.keep(quotient(line, chosen.shape[1])), line * length
    count = nest.variable(as_expr(0))
    for at in nest.range(length):
        store(start + at, as_expr(-1))
    for at in nest.range(nest.keep(minimum(counts.load(line), length))):
        for _ in nest.when(count.value < most.load(0)):
            number = nest.keep(clamp(order.load(start + at), 0, length - 1))
            box, clashes = _box(nest, boxes, image, number, centred), nest.variable(as_expr(0))
            earlier = nest.variable(as_expr(0))
            for _ in nest.repeat_while(all_of(earlier.value < count.value, clashes.value < 1)):
                other = _box(nest, boxes, image, chosen.load(start + earlier.value), centred)
                clashes.set(select(_overlaps(nest, box, other, overlap.load(0)), 1, 0))
                earlier.set(earlier.value + 1)
            for _ in nest.when(clashes.value < 1):
                store(start + count.value, as_expr(number))
                count.set(count.value + 1)


def suppress(*inputs: Tensor, centred: bool) -> Tensor:
    """Each choice depends on all before it, so the definition is itself a loop."""

    def body(given: Sequence[Any], results: Sequence[Any]) -> Any:
        nest = Nest()
        *views, chosen = (
            View(nest.flatten(x, product(dims(x)), str(x.dtype)), dims(x), str(x.dtype))
            for x in [*given, *results]
        )
        for line in nest.range(product(chosen.shape[:2])):
            store = Output(nest, chosen, "int64").store
            _choose(nest, views, chosen, store, line, centred)
        return nest.finish()

    return te.extern([inputs[1].shape], list(inputs), body, name="suppress", dtype="int64")


@loop_nest()
def schedule(host: Nest, machine: Any, *views: Any, centred: bool) -> None:
    """A thread for each class of each image."""
    *inputs, output = views
    count, work = product(output.shape[:2]), 64 * output.shape[2]
    for nest, line, store in each_line(host, machine, inputs, output, count, work):
        _choose(nest, inputs, output.view, store, line, centred)
