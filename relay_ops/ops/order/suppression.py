"""Non-maximum suppression."""

from topi_ext.order import suppression

from ... import infer_shape
from ...infer_shape import Type
from ...op import define_op


@define_op("ext.suppress", fusion="none")
def suppress_op(
    boxes: Type, order: Type, counts: Type, most: Type, overlap: Type, *, centred: bool = False
) -> Type:
    """For each class, the boxes that overlap no earlier choice; then -1 to the end of the row.

    Parameters
    ----------
    boxes : (Tensor) float32, shape [batch, boxes, 4]: two corners, or if `centred` the centre and
        the size.
    order : (Tensor) int64, shape [batch, classes, boxes]: the candidates, the best first.
    counts : (Tensor) int64, shape [batch, classes]: how many of those are tried.
    most : (Tensor) An int64 scalar: how many are chosen at most.
    overlap : (Tensor) A float32 scalar: the largest intersection over union that is allowed.
    """
    infer_shape.expect_rank(order, 3)
    infer_shape.expect_shape(boxes, [order.shape[0], order.shape[2], 4])
    infer_shape.expect_shape(counts, order.shape[:2])
    for each in (most, overlap):
        infer_shape.expect_rank(each, 0)
    for each in (boxes, overlap):
        infer_shape.expect_dtype(each, ["float32"])
    for each in (order, counts, most):
        infer_shape.expect_dtype(each, ["int64"])
    return order


suppress_op.implement(suppression.suppress, cpu=suppression.schedule, cuda=suppression.schedule)
