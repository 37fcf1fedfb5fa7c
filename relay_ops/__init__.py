"""Pooling, slice, split and ragged operators, and the API that defines them."""

from topi_ext.compat import HAS_RELAY

from . import host, infer_shape

if HAS_RELAY:  # before any op is defined, so that each registers itself
    from .relay import features, missing
    from .relay.host import RelayHost

    host.install(RelayHost())
    missing.register_shape_functions()
    features.install()

from .infer_shape import Type, Values
from .op import Op, define_op
from .pooling import adaptive_avg_pool, adaptive_max_pool, avg_pool, lp_pool, max_pool, max_unpool
from .ragged import Ragged
from .sequences import (
    embedding,
    embedding_bag,
    sequence_concat,
    sequence_conv,
    sequence_enumerate,
    sequence_expand,
    sequence_expand_as,
    sequence_lengths,
    sequence_mask,
    sequence_pad,
    sequence_pool,
    sequence_reshape,
    sequence_reverse,
    sequence_slice,
    sequence_softmax,
    sequence_unpad,
    slice_sequences,
    split_sequences,
)
from .slicing import is_empty, slice, split

__all__ = [
    "Op",
    "Ragged",
    "Type",
    "Values",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "define_op",
    "embedding",
    "embedding_bag",
    "infer_shape",
    "is_empty",
    "lp_pool",
    "max_pool",
    "max_unpool",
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
    "split",
    "split_sequences",
]
