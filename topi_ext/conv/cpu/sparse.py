"""A direct convolution that skips the zeros of its input, in the boxes that have enough of them."""

from ...matmul.sparse import Band, Rows
from ...scalar import Int, equal, minimum, quotient, remainder, select
from ..costs import band_of
from .direct import Convolution


class Skipping:
    """`direct`, for panels that come in order, and begin with the first of a `band`."""

    def __init__(self, direct: Convolution, band: Band) -> None:
        self.direct, self.band, table = direct, band, direct.table
        self.rows = Rows(direct.nest, band, direct.operands(0), table.count, table.most)

    def panel(self, index: Int, stop: Int) -> None:
        """Emit panel `index`, of those before `stop`. The first of a band sums them all."""
        direct, rows, count, shape = self.direct, self.rows, self.band.count, self.band.shape
        nest, sink, weights = direct.nest, direct.sink, direct.weights
        is_eager = rows.may_finish and sink.short and not sink.holds_one_panel
        for skips in nest.branch(rows.pays):
            if not skips:
                direct.panel(index, stop)
                continue
            first = nest.keep(minimum(quotient(index, count) * count, shape.count - count))
            for _ in nest.when(equal(remainder(index, count), 0)):
                finishes = [direct.finish(first + at) for at in range(count if is_eager else 0)]
                panel = weights.panel(first, select(index + count < stop, 1, 0))
                rows.multiply(panel, weights.layer.rows * shape.width, finishes)
            if not is_eager:
                rows.finish(index - first, direct.finish(index))


def skipping(direct: Convolution) -> Convolution | Skipping:
    """`direct`, made to skip zeros if its layer is sparse."""
    band = band_of(direct.cpu, direct.weights.layer)
    return Skipping(direct, band) if band else direct
