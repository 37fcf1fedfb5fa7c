"""The operators, the API that defines them, and the pipeline that puts them into a model."""

from topi_ext.compat import HAS_COMPILER, HAS_RELAY

from . import host, infer_shape

if HAS_RELAY and HAS_COMPILER:  # before any op is defined, so that each registers itself
    from .hosts.relay.host import RelayHost
    from .workarounds import autotvm_features, libinfo, shape_functions

    host.install(RelayHost())
    for _workaround in (autotvm_features, libinfo, shape_functions):
        _workaround.install()

from . import patterns
from .infer_shape import Type, Values
from .op import Op, define_op
from .ops import draws  # noqa: F401
from .ops.attention.attention import attention
from .ops.attention.rotary import rotary
from .ops.conv.conv import conv, conv_transpose
from .ops.copy import append  # noqa: F401
from .ops.copy.empty import is_empty
from .ops.copy.slice import slice
from .ops.copy.split import split
from .ops.index import guard, picking  # noqa: F401
from .ops.matmul.matmul import matmul
from .ops.norm.norm import layer_norm, rms_norm, softmax
from .ops.order import ordering, suppression  # noqa: F401
from .ops.pool import spread  # noqa: F401
from .ops.pool.unpool import max_unpool
from .ops.pool.windows import adaptive_avg_pool, adaptive_max_pool, avg_pool, lp_pool, max_pool
from .ops.quantize import linear, products  # noqa: F401
from .ops.quantize.blocks import quantized_matmul
from .ops.ragged.arranging import (
    sequence_concat,
    sequence_reshape,
    sequence_reverse,
    sequence_slice,
)
from .ops.ragged.lengths import sequence_lengths, sequence_mask
from .ops.ragged.padding import sequence_pad, sequence_unpad
from .ops.ragged.reducing import embedding, embedding_bag, sequence_pool, sequence_softmax
from .ops.ragged.repeating import sequence_expand_as
from .ops.ragged.selecting import sequence_expand, slice_sequences, split_sequences
from .ops.ragged.windows import sequence_conv, sequence_enumerate
from .ops.reduce import extremum  # noqa: F401
from .ops.resize.resize import resize
from .ops.sample import sampling  # noqa: F401
from .ragged import Ragged
from .rewrite import pipeline as _pipeline  # noqa: F401 (it defines the ops that only it emits)

if HAS_RELAY and HAS_COMPILER:
    from .ops.conv import relay_hooks as _conv_hooks  # noqa: F401
    from .ops.copy import relay_hooks as _copy_hooks  # noqa: F401
    from .ops.pool import relay_hooks as _pool_hooks  # noqa: F401
    from .ops.ragged import relay_hooks as _ragged_hooks  # noqa: F401
elif HAS_COMPILER:
    from .hosts.relax.host import RelaxHost

    host.install(RelaxHost())

__all__ = [
    "Op",
    "Ragged",
    "Type",
    "Values",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "attention",
    "avg_pool",
    "conv",
    "conv_transpose",
    "define_op",
    "embedding",
    "embedding_bag",
    "infer_shape",
    "is_empty",
    "layer_norm",
    "lp_pool",
    "matmul",
    "max_pool",
    "max_unpool",
    "patterns",
    "quantized_matmul",
    "resize",
    "rms_norm",
    "rotary",
    "sequence_concat",
    "sequence_conv",
    "sequence_enumerate",
    "sequence_expand",
    "sequence_expand_as",
    "sequence_lengths",
    "sequence_mask",
    "sequence_pad",
    "sequence_pool",
    "sequence_reshape",
    "sequence_reverse",
    "sequence_slice",
    "sequence_softmax",
    "sequence_unpad",
    "slice",
    "slice_sequences",
    "softmax",
    "split",
    "split_sequences",
]
