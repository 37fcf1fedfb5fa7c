"""Rotary embeddings."""

from typing import Any

from topi_ext.attention import rotary as kernel
from topi_ext.attention.rotary import Turn
from topi_ext.index.picks import Picks
from topi_ext.scalar import any_of, equal, known

from ... import infer_shape
from ...arguments import flag
from ...host import Expr
from ...infer_shape import FLOATS, Type, require
from ...nested import known_type, rows_of
from ...op import define_op
from ..index.picking import gather_op
from .attention import heads_of


@define_op("ext.rotary", keeps_rows=lambda data, **_: data.rank == 2)
def rotary_op(data: Type, cos: Type, sin: Type, *, turn: Turn) -> Type:
    """Each head with pairs of its columns turned. Heads that lie side by side are read in place.

    Parameters
    ----------
    data : (Tensor) Floats: [batch, heads, rows, size], [batch, rows, columns] or [rows, columns].
    cos, sin : (Tensor) Shape [rows, n] or [batch or 1, rows, n], for n pairs or n columns.
    """
    infer_shape.expect_dtype(data, FLOATS)
    infer_shape.expect_rank(data, 2, 4)
    infer_shape.expect_rank(cos, 2, min(data.rank, 3))
    infer_shape.expect_same_shape(sin, cos)
    for each in (cos, sin):
        infer_shape.expect_same_dtype(each, data)
    sound = 0 < turn.width <= turn.size and turn.width % 2 == 0
    require(sound, "it cannot turn {} columns of heads of {}", turn.width, turn.size)
    for fits in (
        any_of(equal(cos.shape[-1], turn.width), equal(cos.shape[-1], turn.width // 2)),
        any_of(equal(cos.shape[-2], data.shape[-2]), equal(cos.shape[-2], 1)),
        cos.rank == 2 or any_of(equal(cos.shape[0], data.shape[0]), equal(cos.shape[0], 1)),
    ):
        require(fits, "tables of shape {} do not fit data of shape {}", cos.shape, data.shape)
    if data.rank == 4:
        infer_shape.expect_shape(data, [data.shape[0], turn.heads, data.shape[2], turn.size])
        return data
    holds = turn.start >= 0 and turn.start + turn.heads * turn.size <= data.shape[-1]
    require(
        holds, "data of shape {} does not hold {} heads of {}", data.shape, turn.heads, turn.size
    )
    return data.with_extent(-1, turn.heads * turn.size)


rotary_op.implement(kernel.rotary, cpu=kernel.schedule)


def rotary(
    data: Any,
    cos: Expr,
    sin: Expr,
    positions: Expr | None = None,
    *,
    heads: int | None = None,
    interleaved: bool = False,
) -> Any:
    """Turn pairs of each head's columns: ``(a, b)`` becomes ``(a cos - b sin, b cos + a sin)``.

    Parameters
    ----------
    data : (Tensor) Floats of shape [batch, heads, rows, size] or [batch, rows, heads * size]; or a
        Ragged of shape [rows, heads * size].
    cos, sin : (Tensor) Shape [rows, pairs] or [batch, rows, pairs]. Columns beyond the pairs stay
        as they are.
    positions : (Tensor) Shape [rows] or [batch, rows]: which row of `cos` and `sin` each row takes.
        One outside them is a run-time error.
    heads : For data whose heads lie side by side.
    interleaved : A pair is two neighbours. By default it is a column of each half.
    """
    count, size = heads_of("rotary", "data", known_type("rotary", data), heads)
    table = known_type("rotary", cos)
    if not (table.rank and known(table.shape[-1])):
        raise ValueError("rotary: the last extent of cos must be static")
    if positions is not None:
        picks = Picks(from_end=False, failure="a position lies outside the table of rotations")
        cos, sin = (gather_op(each, rows_of(positions), picks=picks) for each in (cos, sin))
    turn = Turn(count, size, 2 * table.shape[-1], flag("rotary", "interleaved", interleaved))
    return rotary_op(data, cos, sin, turn=turn)
