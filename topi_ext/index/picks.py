"""Which rows of a tensor some indices pick. Gathers and scatters differ in nothing else."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..builder.checks import DataCheck
from ..builder.views import View
from ..scalar import Bool, Int, all_of, dims, product, ravel, select, wide

Shape = Sequence[Int]

FORMS = ("slices", "elements", "tuples")


@dataclass(frozen=True)
class Picks:
    """What an index stands for.

    Attributes
    ----------
    form : ``slices``: all that lies at it along `axis`, as in NumPy's `take`. ``elements``: the one
        element that lies at it along `axis`, and elsewhere where the index itself lies.
        ``tuples``: the last axis of the indices holds `depth` of them, for the axes from `axis` on;
        the axes before are shared with the data.
    from_end : Whether a negative index counts from the end. Otherwise it is an error.
    failure : What that error says.
    """

    form: str = "slices"
    axis: int = 0
    depth: int = 1
    from_end: bool = True
    failure: str = "an index is out of range"

    def rows(self, data: Shape, indices: Shape) -> list[Int]:
        """The leading extents of what is picked."""
        if self.form == "slices":
            return [*data[: self.axis], *indices]
        return list(indices[:-1] if self.form == "tuples" else indices)

    def tail(self, data: Shape) -> list[Int]:
        """The extents of each row that is picked."""
        return [] if self.form == "elements" else list(data[self.axis + self.depth :])

    def source(self, data: Shape, indices: Any, row: Sequence[Int]) -> list[Int]:
        """The leading coordinates in the data of the row at coordinates `row`."""
        if self.form == "tuples":
            given = [indices[(*row, at)] for at in range(self.depth)]
        else:
            given = [indices[tuple(row[self.axis :] if self.form == "slices" else row)]]
        found = list(map(wide, given))
        if self.from_end:
            pairs = zip(found, data[self.axis :], strict=False)
            found = [select(index < 0, index + extent, index) for index, extent in pairs]
        after = row[self.axis + 1 :] if self.form == "elements" else []
        return [*row[: self.axis], *found, *after]

    def position(self, data: Shape, indices: Any, row: Sequence[Int]) -> Int:
        """Where in the data the row at coordinates `row` starts."""
        source = self.source(data, indices, row)
        return ravel(source, data[: len(source)]) * product(self.tail(data))


def check_indices(data: View, indices: View, *_: View, picks: Picks, **__: Any) -> list[DataCheck]:
    """Every index must lie on its axis."""

    def inside(item: Int) -> Bool:
        conditions = []
        for at, extent in enumerate(data.shape[picks.axis : picks.axis + picks.depth]):
            index = wide(indices.element(item * picks.depth + at))
            conditions += [index >= (-extent if picks.from_end else 0), index < extent]
        return all_of(*conditions)

    count = product(dims(indices)[:-1] if picks.form == "tuples" else dims(indices))
    return [DataCheck(count, inside, picks.failure)]


def check_rows(ids: View, count: Int) -> list[DataCheck]:
    """`check_indices`, for the rows of a table that is held in another form."""
    return check_indices(dataclasses.replace(ids, shape=(count,)), ids, picks=Picks())
