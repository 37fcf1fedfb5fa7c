"""The types that shape rules work on, and the checks and rules that they share.

A rule runs three times: in type inference, in the run-time shape function, and in the kernel.
An extent is therefore an int or an expression; plain arithmetic works on both. Conditions go
through `require`, which raises at once if it can, and otherwise at run time.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from topi_ext import layout as layouts
from topi_ext.builder.checks import require
from topi_ext.scalar import Int, all_of, equal, known, maximum, minimum, product, select

__all__ = [
    "FLOATS",
    "INDICES",
    "INTEGERS",
    "MAX_ELEMENTS",
    "MAX_RANK",
    "NUMBERS",
    "Type",
    "Values",
    "expect_axis",
    "expect_choice",
    "expect_dtype",
    "expect_indices",
    "expect_layout",
    "expect_list",
    "expect_offsets",
    "expect_rank",
    "expect_same_dtype",
    "expect_same_shape",
    "expect_shape",
    "maximum",
    "minimum",
    "product",
    "require",
    "select",
]

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
NUMBERS = FLOATS + INTEGERS
INDICES = ("int32", "int64")

MAX_RANK = 12
MAX_ELEMENTS = 2**31 - 1
TOO_LARGE = "has more than 2^31 - 1 elements"


@dataclass(frozen=True)
class Type:
    """The shape and dtype of a tensor. A shape function knows no dtypes, and sees ""."""

    shape: Sequence[Int]
    dtype: str
    #: The argument that this is the type of, for messages.
    name: str = "output"

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def with_shape(self, shape: Sequence[Int]) -> "Type":
        """A type with this dtype and another shape."""
        return Type(tuple(shape), self.dtype)

    def with_extent(self, axis: int, extent: Int) -> "Type":
        """This type, with another extent along `axis`."""
        shape = list(self.shape)
        shape[axis] = extent
        return self.with_shape(shape)

    def with_dtype(self, dtype: str) -> "Type":
        """A type with this shape and another dtype."""
        return Type(self.shape, dtype)


@dataclass(frozen=True)
class Values(Type):
    """The type of a vector of integers on whose contents the output's shape depends."""

    read: Callable[[Int], Int] = dataclasses.field(kw_only=True)
    #: `largest(count, term)` is the maximum of 0 and `term(i)` for i in [0, count).
    largest: Callable[[Int, Callable[[Int], Int]], Int] = dataclasses.field(kw_only=True)

    #: Names a value that is computed from elements and used often, so that it is not repeated.
    keep: Callable[[Int], Int] = dataclasses.field(kw_only=True)

    def __getitem__(self, index: Int) -> Int:
        """An element: unknown in type inference, loaded in the shape function."""
        return self.read(index)


def expect_rank(tensor: Type, lowest: int, highest: int | None = None) -> None:
    """`tensor` has rank `lowest`, or a rank from `lowest` to `highest`."""
    highest = lowest if highest is None else highest
    wanted = lowest if lowest == highest else f"{lowest} to {highest}"
    message = "{} must have rank {}, not shape {}"
    require(lowest <= tensor.rank <= highest, message, tensor.name, wanted, tensor.shape)


def expect_dtype(tensor: Type, dtypes: Sequence[str]) -> None:
    """`tensor` has one of `dtypes`."""
    message = "{} must have one of the dtypes {}, not {}"
    require(
        tensor.dtype in ("", *dtypes), message, tensor.name, dtypes, tensor.dtype, error=TypeError
    )


def expect_same_dtype(tensor: Type, other: Type) -> None:
    """`tensor` has the dtype of `other`."""
    same = tensor.dtype == other.dtype or "" in (tensor.dtype, other.dtype)
    message = "{} has dtype {} but {} has {}"
    require(same, message, tensor.name, tensor.dtype, other.name, other.dtype, error=TypeError)


def expect_shape(tensor: Type, shape: Sequence[Int]) -> None:
    """`tensor` has `shape`."""
    same = tensor.rank == len(shape) and all_of(*map(equal, tensor.shape, shape))
    require(same, "{} must have shape {}, not {}", tensor.name, shape, tensor.shape)


def expect_same_shape(tensor: Type, other: Type) -> None:
    """`tensor` has the shape of `other`."""
    same = tensor.rank == other.rank and all_of(*map(equal, tensor.shape, other.shape))
    require(
        same, "{} has shape {} but {} has {}", tensor.name, tensor.shape, other.name, other.shape
    )


def expect_axis(tensor: Type, axis: int) -> int:
    """`axis` is an axis of `tensor`; returns it counted from the front."""
    inside = -tensor.rank <= axis < tensor.rank
    require(inside, "axis {} is outside {} of rank {}", axis, tensor.name, tensor.rank)
    return axis % tensor.rank


def expect_layout(tensor: Type, layout: str) -> list[str]:
    """`layout` describes `tensor`; returns the name of each axis."""
    names = layouts.axis_names(layout)
    message = "layout {} does not fit {} of rank {}"
    require(len(names) == tensor.rank, message, layout, tensor.name, tensor.rank)
    return names


def expect_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """The attribute `name` is one of `choices`."""
    require(value in choices, "{} {} is none of {}", name, repr(value), choices)


def expect_indices(tensor: Type, length: Int | None = None) -> None:
    """`tensor` is a vector of int32 or int64, of `length` if that is given."""
    expect_rank(tensor, 1)
    expect_dtype(tensor, INDICES)
    if length is not None:
        expect_shape(tensor, [length])


def expect_offsets(offsets: Type, into: Type | None = None) -> Int:
    """`offsets` can describe sequences of the rows of `into`; returns how many sequences."""
    if into is not None:
        expect_rank(into, 1, MAX_RANK)
    expect_indices(offsets)
    require(offsets.shape[0] > 0, "{} needs at least one entry, the leading 0", offsets.name)
    return offsets.shape[0] - 1


def expect_list(values: Values) -> list[Int]:
    """`values` is a vector of integers whose length is static; returns its elements."""
    expect_indices(values)
    require(known(values.shape[0]), "the length of {} must be static", values.name)
    return [values[index] for index in range(values.shape[0])]


def expect_supported(tensor: Type, if_dynamic: bool = True) -> None:
    """`tensor` is within the limits of every kernel."""
    expect_rank(tensor, 0, MAX_RANK)
    expect_dtype(tensor, ("bool", *NUMBERS))
    if not (if_dynamic or known(*tensor.shape)):
        return
    size = 1
    for extent in tensor.shape:  # saturating, so that the product cannot wrap back into range
        size = minimum(size * (extent if known(extent) else minimum(extent, 2**31)), 2**31)
    message = "{} of shape {} " + TOO_LARGE
    require(size <= MAX_ELEMENTS, message, tensor.name, tensor.shape)
