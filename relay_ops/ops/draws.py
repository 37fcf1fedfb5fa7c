"""The state of random ops."""

from topi_ext import draws

from .. import infer_shape
from ..infer_shape import Type
from ..op import define_op


@define_op("ext.draw", fusion="none")
def draw_op(seed: Type, *, repeats: bool = True, name: str = "") -> Type:
    """`seed`, and another number in each later call. It is never folded to a constant.

    Parameters
    ----------
    seed : (Tensor) An int64 scalar. Unless it `repeats`, each process draws other numbers. Uses of
        one `name` count their calls together.
    """
    infer_shape.expect_rank(seed, 0)
    infer_shape.expect_dtype(seed, ["int64"])
    return seed


draw_op.is_stateful = True
draw_op.implement(draws.draw, cpu=draws.schedule, cuda=draws.schedule)
