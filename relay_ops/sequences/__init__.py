"""The functions on ragged tensors.

Each takes a `Ragged`, or rows and offsets. Results whose sequences are new are always `Ragged`;
the others are ragged if the input was.
"""

from .arranging import (
    sequence_concat,
    sequence_expand_as,
    sequence_mask,
    sequence_pad,
    sequence_reshape,
    sequence_reverse,
    sequence_slice,
    sequence_unpad,
)
from .reducing import embedding, embedding_bag, sequence_lengths, sequence_pool, sequence_softmax
from .selecting import sequence_expand, slice_sequences, split_sequences
from .windows import sequence_conv, sequence_enumerate

__all__ = [
    "embedding",
    "embedding_bag",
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
    "slice_sequences",
    "split_sequences",
]
