"""The tensors that a schedule reads and writes, addressed by row-major position."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ..compat import Analyzer, Expr, Tensor, mentions, substitute, tir
from ..scalar import (
    Int,
    dims,
    fold,
    known,
    maximum,
    minimum,
    provably_equal,
    quotient,
    ravel,
    remainder,
    strides_of,
)
from ..vectors import constant, convert, element_of, lanes_of
from . import stages
from .nest import Array, Nest
from .polynomials import vectorizable


def storage_type(dtype: str) -> str:
    """The type that elements of `dtype` are moved as: a bool takes a byte."""
    return "int8" if dtype == "bool" else dtype


@dataclass(frozen=True)
class View:
    """A tensor in memory."""

    array: Array
    shape: tuple[Int, ...]
    dtype: str
    #: Whether a dynamic extent may turn out to be 1 where its reader's is not, as in Relay.
    may_broadcast: bool = False

    def load(self, position: Int, lanes: int = 1) -> Expr:
        """`lanes` elements from `position` on, in their `storage_type`."""
        return self.array.load(position, lanes)

    def __getitem__(self, indices: Int | Sequence[Int]) -> Expr:
        """One element, as a TE tensor would give it."""
        indices = indices if isinstance(indices, tuple | list) else [indices]
        return self.element(ravel([fold(index) for index in indices], self.shape))

    def element(self, position: Int) -> Expr:
        """The element at `position`."""
        value = self.load(position)
        return tir.NE(value, constant(0, "int8")) if self.dtype == "bool" else value


@dataclass(frozen=True)
class _Operand:
    """A second input of an epilogue. `strides` say how it moves with each axis of the output."""

    tensor: Tensor
    variable: Expr
    base: Int
    strides: tuple[Int, ...]


@dataclass(frozen=True)
class Epilogue:
    """The elementwise ops fused after a kernel, as one expression of the kernel's `result`."""

    expr: Expr
    result: Expr
    operands: tuple[_Operand, ...]
    #: The values that are used more than once, in order, each with the variable that names it.
    steps: tuple[tuple[Expr, Expr], ...] = ()

    @classmethod
    def between(
        cls, result: Tensor, output: Tensor, inputs: Collection[Tensor]
    ) -> "Epilogue | None":
        """How `output` follows from `result` and `inputs`; None unless element by element."""
        shape = dims(output)
        stored = {result, *inputs}
        path = [t for t in stages.upstream([output], stored) if t not in stored]
        if not _same_shape(dims(result), shape) or any(map(stages.is_reduction, path)):
            return None
        axes = stages.axis_variables(len(shape))
        value = tir.Var("result", str(result.dtype))
        operands: list[_Operand] = []
        steps: list[tuple[Expr, Expr]] = []
        regular, shared = True, stages.shared(path)

        def read(tensor: Tensor, indices: list[Expr]) -> Expr:
            nonlocal regular
            motion = _motion(indices, dims(tensor), axes, shape)
            if tensor == result:
                regular &= motion is not None and _moves_alike(motion[1], shape)
                return value
            variable = tir.Var("operand", str(tensor.dtype))
            regular &= motion is not None
            if motion:
                operands.append(_Operand(tensor, variable, *motion))
            return variable

        def name(tensor: Tensor, expr: Expr) -> Expr:
            if tensor not in shared:
                return expr
            steps.append((tir.Var("step", str(tensor.dtype)), vectorizable(expr)))
            return steps[-1][0]

        expr = stages.expand(stages.definition(output, axes), stored, read, name)
        if not regular or any(mentions(each, axes) for _, each in [*steps, (None, expr)]):
            return None
        return cls(vectorizable(expr), value, tuple(operands), tuple(steps))


def _same_shape(a: Sequence[Int], b: Sequence[Int]) -> bool:
    return len(a) == len(b) and all(map(provably_equal, a, b))


def _is(value: Int, number: int) -> bool:
    return known(value) and value == number


def _moves_alike(strides: Sequence[Int], shape: Sequence[Int]) -> bool:
    """Whether `strides` are those of a dense tensor of `shape`."""
    pairs = zip(strides, strides_of(shape), shape, strict=True)
    return all(_is(extent, 1) or provably_equal(a, b) for a, b, extent in pairs)


def _motion(
    indices: Sequence[Expr], extents: Sequence[Int], axes: Sequence[Expr], shape: Sequence[Int]
) -> tuple[Int, tuple[Int, ...]] | None:
    """(base, strides) of a read whose indices are each a constant or one of `axes`."""
    base, strides = 0, [0] * len(axes)
    for index, extent, stride in zip(indices, extents, strides_of(extents), strict=True):
        while isinstance(index, tir.Cast):
            index = index.value
        axis = next((at for at, axis in enumerate(axes) if axis.same_as(index)), None)
        if _is(extent, 1):
            continue
        if axis is not None and provably_equal(extent, shape[axis]):
            strides[axis] += stride
        elif known(index := fold(Analyzer().simplify(index))):
            base += index * stride
        else:
            return None
    return base, tuple(strides)


@dataclass(frozen=True)
class Output:
    """Where a schedule puts its results. Fused elementwise ops are applied on the way."""

    nest: Nest
    view: View
    #: The type of the values to store, before any epilogue.
    dtype: str
    epilogue: Epilogue | None = None
    #: The tensors that the epilogue may read.
    views: Mapping[Tensor, View] = dataclasses.field(default_factory=dict)
    first_lane_axis: int = 0
    #: Of a `row`: its first position, and that of each operand of the epilogue there.
    origins: tuple[Int, ...] = ()

    @property
    def shape(self) -> tuple[Int, ...]:
        """The extents of the result."""
        return self.view.shape

    def within(self, axis: int) -> "Output":
        """This output, with the promise that lanes differ only in `axis` and later axes.

        A fused bias is then loaded once per vector, not once per lane.
        """
        return dataclasses.replace(self, first_lane_axis=axis)

    def row(self, number: Int) -> "Output":
        """This output, with the promise that all stores go to one row of its last axis.

        Fused operands are then located once, and not by divisions for each vector.
        """
        first, operands = (
            self.nest.keep(number * self.shape[-1]),
            self.epilogue.operands if self.epilogue else (),
        )
        origins = first, *(self.nest.keep(self._locate(each, first)) for each in operands)
        return dataclasses.replace(self, first_lane_axis=len(self.shape) - 1, origins=origins)

    def first_dense_axis(self) -> int:
        """The first axis from which on each fused operand is either dense or the same."""
        operands = self.epilogue.operands if self.epilogue else ()
        regular = (
            axis
            for axis in range(len(self.shape))
            if None not in map(self.within(axis)._lane_step, operands)
        )
        return next(regular, 0)

    def store(self, position: Int, value: Expr) -> None:
        """Write the lanes of `value` from `position` on. Writing an element twice is harmless."""
        nest, epilogue, lanes = self.nest, self.epilogue, lanes_of(value)
        if epilogue is None:
            nest.store(self.view.array, position, convert(value, self.view.array.dtype))
            return
        results = nest.staging(lanes, storage_type(self.dtype))
        nest.store(results, 0, convert(value, results.dtype))
        steps = [self._lane_step(operand) for operand in epilogue.operands]
        # Scalar code in a vectorized loop: TVM widens it, whatever ops it holds.
        for lane in nest.range(lanes, kind="UNROLLED" if None in steps else "VECTORIZED"):
            values = {epilogue.result: View(results, (lanes,), self.dtype).element(lane)}
            for number, (operand, step) in enumerate(zip(epilogue.operands, steps, strict=True), 1):
                if self.origins and step is not None:
                    at = self.origins[number] + (position - self.origins[0]) * step
                else:
                    at = self._locate(operand, position + lane if step is None else position)
                values[operand.variable] = self.views[operand.tensor].element(
                    at + lane * (step or 0)
                )
            for variable, expr in epilogue.steps:
                dtype = element_of(variable)
                held = nest.staging(lanes, storage_type(dtype))
                nest.store(held, lane, convert(substitute(expr, values), held.dtype))
                values[variable] = View(held, (lanes,), dtype).element(lane)
            final = convert(substitute(epilogue.expr, values), self.view.array.dtype)
            nest.store(self.view.array, position + lane, final)

    def _lane_step(self, operand: _Operand) -> int | None:
        """How far `operand` moves from lane to lane; None if that varies."""
        strides, shape = operand.strides[self.first_lane_axis :], self.shape[self.first_lane_axis :]
        if all(_is(stride, 0) for stride in strides):
            return 0
        return 1 if _moves_alike(strides, shape) else None

    def _locate(self, operand: _Operand, position: Int) -> Int:
        if _moves_alike(operand.strides, self.shape):
            return operand.base + position
        at = operand.base
        for stride, size, extent in zip(
            operand.strides, strides_of(self.shape), self.shape, strict=True
        ):
            if not _is(stride, 0):
                # In a branch for short runs, TVM may find that a size is 0, and refuse to divide.
                at = at + remainder(quotient(position, maximum(size, 1)), extent) * stride
        return at


def read_broadcast(view: View, indices: Sequence[Int]) -> Expr:
    """An element of `view`, where an extent that turns out to be 1 at run time is broadcast."""
    if not view.may_broadcast:
        return view[list(indices)]
    pairs = zip(indices, view.shape, strict=True)
    return view[[index if known(size) else minimum(index, size - 1) for index, size in pairs]]
