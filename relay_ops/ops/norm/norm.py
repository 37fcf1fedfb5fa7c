"""Layer norm, RMS norm and softmax."""

from topi_ext.norm import compute, cpu, cuda

from ... import infer_shape
from ...arguments import flag, integer, number
from ...host import Expr
from ...infer_shape import FLOATS, Type, require
from ...op import define_op


def _off_rows(data: Type, *, axis: int, **_: object) -> bool:
    return axis % max(data.rank, 1) != 0


@define_op(
    "ext.norm",
    keeps_rows=_off_rows,
    known_as=lambda centred=True, **_: "layer_norm" if centred else "rms_norm",
)
def norm_op(
    data: Type,
    scale: Type | None = None,
    shift: Type | None = None,
    residual: Type | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    centred: bool = True,
) -> Type:
    """A layer norm over the axes from `axis` on; unless `centred`, an RMS norm.

    Parameters
    ----------
    data : (Tensor) Floats.
    scale, shift : (Tensor) With the shape of those axes.
    residual : (Tensor) Is added to `data` first.
    """
    infer_shape.expect_dtype(data, FLOATS)
    first = infer_shape.expect_axis(data, axis)
    require(epsilon >= 0, "epsilon {} must not be negative", epsilon)
    for each in filter(None, (scale, shift, residual)):
        infer_shape.expect_same_dtype(each, data)
        infer_shape.expect_shape(each, data.shape[0 if each is residual else first :])
    return data


norm_op.implement(compute.norm, cpu=cpu.norm, cuda=cuda.norm)


def layer_norm(
    data: Expr,
    scale: Expr | None = None,
    shift: Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    residual: Expr | None = None,
) -> Expr:
    """``(x - mean) / sqrt(variance + epsilon) * scale + shift``, over the axes from `axis` on.

    Parameters
    ----------
    data : (Tensor) Floats; or a Ragged. Statistics are taken in at least float32.
    scale, shift : (Tensor) With the shape of those axes.
    residual : (Tensor) Is added to `data` first, in the same kernel.
    """
    axis, epsilon = (
        integer("layer_norm", "axis", axis),
        float(number("layer_norm", "epsilon", epsilon)),
    )
    return norm_op(data, scale, shift, residual, axis=axis, epsilon=epsilon)


def rms_norm(
    data: Expr,
    scale: Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    residual: Expr | None = None,
) -> Expr:
    """``x / sqrt(mean(x * x) + epsilon) * scale``, over the axes from `axis` on.

    Parameters
    ----------
    data, scale, residual : As for `layer_norm`.
    """
    axis, epsilon = integer("rms_norm", "axis", axis), float(number("rms_norm", "epsilon", epsilon))
    return norm_op(data, scale, None, residual, axis=axis, epsilon=epsilon, centred=False)


@define_op("ext.softmax", keeps_rows=_off_rows)
def softmax_op(data: Type, *, axis: int = -1, log: bool = False) -> Type:
    """The softmax along `axis`, or its logarithm.

    Parameters
    ----------
    data : (Tensor) Floats.
    """
    infer_shape.expect_dtype(data, FLOATS)
    infer_shape.expect_axis(data, axis)
    return data


softmax_op.implement(compute.softmax, cpu=cpu.softmax, cuda=cuda.softmax)
softmax_op.layout(
    lambda _, old, new, axis, **__: (
        {"axis": new.index(old[axis])} if new.isupper() and new.isalpha() else None
    )
)


def softmax(data: Expr, axis: int = -1, *, log: bool = False) -> Expr:
    """``exp(x) / sum(exp(x))`` along any axis. A row of -inf gives NaN.

    Parameters
    ----------
    data : (Tensor) Floats; or a Ragged. Sums are taken in at least float32.
    log : Give the logarithm, which stays finite however far apart the values are.
    """
    return softmax_op(data, axis=integer("softmax", "axis", axis), log=flag("softmax", "log", log))
