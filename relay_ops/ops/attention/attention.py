"""Attention, on batches and on ragged sequences."""

from typing import Any

import numpy as np

from topi_ext.attention import compute
from topi_ext.attention.cpu import schedules as cpu
from topi_ext.attention.cuda import schedules as cuda
from topi_ext.attention.geometry import CAUSAL, Heads
from topi_ext.attention.geometry import layouts as layouts_of
from topi_ext.ragged.bags import check_offsets
from topi_ext.scalar import all_of, any_of, equal, known, product

from ... import host, infer_shape
from ...arguments import flag, integer, number
from ...host import Expr
from ...infer_shape import FLOATS, Type, require
from ...nested import known_type
from ...op import define_op
from ...ragged import Ragged


def _expect_heads(query: Type, key: Type, value: Type, found: Heads) -> None:
    infer_shape.expect_dtype(query, FLOATS)
    infer_shape.expect_choice("causal", found.causal, CAUSAL)
    require(found.window >= 0, "window {} must not be negative", found.window)
    require(bool(found.causal) or not found.window, "a window needs causal")
    shared = found.key_heads > 0 < found.heads and found.heads % found.key_heads == 0
    require(shared, "{} heads of keys do not divide {} of queries", found.key_heads, found.heads)
    require(found.size > 0 < found.value_size, "a head must not be empty")
    tensors, counts = (query, key, value), (found.heads, found.key_heads, found.key_heads)
    for each, place, count in zip(
        tensors, layouts_of([x.shape for x in tensors], found), counts, strict=True
    ):
        if not (query.dtype == "float32" and key.dtype == value.dtype == "float16"):
            infer_shape.expect_same_dtype(each, query)
        if each.rank == 4:
            infer_shape.expect_shape(each, [query.shape[0], count, place.rows, place.size])
            continue
        require(
            each.rank == 2 or equal(each.shape[0], query.shape[0]),
            "{} and query differ in their batch",
            each.name,
        )
        fits = all_of(place.start >= 0, place.start + count * place.size <= place.pitch)
        require(
            fits,
            "{} of shape {} does not hold {} heads of {}",
            each.name,
            each.shape,
            count,
            place.size,
        )
    require(
        equal(key.shape[-2], value.shape[-2]),
        "key has {} rows but value has {}",
        key.shape[-2],
        value.shape[-2],
    )


@define_op("ext.attention")
def attention_op(
    query: Type,
    key: Type,
    value: Type,
    mask: Type | None = None,
    lengths: Type | None = None,
    *,
    heads: Heads,
) -> Type:
    """``softmax(query @ key.T * scale + mask) @ value`` for each head, which is read in place.

    Parameters
    ----------
    query, key, value : (Tensor) Floats, [batch, heads, rows, size] or [batch, rows, columns].
        Beside a query of float32, the others may be float16.
    mask : (Tensor) Added to the scores, or bool; [batch or 1, heads or 1, queries or 1, keys].
    lengths : (Tensor) How many of the keys each item of the batch has. The mask need cover no more.
    """
    for each in (query, key, value):
        infer_shape.expect_rank(each, 3, 4)
    _expect_heads(query, key, value, heads)
    scores = [query.shape[0], heads.heads, query.shape[-2], key.shape[-2]]
    if mask is not None:
        infer_shape.expect_rank(mask, 4)
        infer_shape.expect_dtype(mask, ("bool", query.dtype))
        pairs = zip(mask.shape[:3], scores, strict=False)
        covers = equal(mask.shape[3], scores[3]) if lengths is None else mask.shape[3] <= scores[3]
        fits = all_of(covers, *(any_of(equal(a, b), equal(a, 1)) for a, b in pairs))
        require(fits, "a mask of shape {} does not fit scores of shape {}", mask.shape, scores)
    if lengths is not None:
        infer_shape.expect_indices(lengths, scores[0])
    if heads.merged:
        return query.with_shape([scores[0], scores[2], heads.heads * heads.value_size])
    return query.with_shape([*scores[:3], heads.value_size])


attention_op.implement(
    compute.attention, cpu=cpu.attention, cuda=cuda.attention, checks=compute.check_lengths
)


@attention_op.flops
def _flops(result: Type, _: Type, key: Type, *__: Any, heads: Heads) -> Any:
    scores = product(result.shape) // heads.value_size * key.shape[-2]
    return 2 * scores * (heads.size + heads.value_size)


@attention_op.sample_inputs
def _all_keys(_: Any, query: Type, key: Type, *__: Any, **___: Any) -> dict[str, Any]:
    return {"lengths": np.full(query.shape[0], key.shape[-2])}


@define_op("ext.sequence_attention", keeps_rows=True, known_as="attention")
def sequence_attention_op(
    query: Type, key: Type, value: Type, offsets: Type, key_offsets: Type, *, heads: Heads
) -> Type:
    """`attention` of the queries of each sequence on the keys of the sequence of that number.

    Parameters
    ----------
    query, key, value : (Tensor) Floats, shape [rows, columns].
    offsets, key_offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    """
    for each in (query, key, value):
        infer_shape.expect_rank(each, 2)
    _expect_heads(query, key, value, heads)
    infer_shape.expect_offsets(offsets)
    infer_shape.expect_indices(key_offsets, offsets.shape[0])
    return query.with_extent(1, heads.heads * heads.value_size)


sequence_attention_op.implement(
    compute.sequence_attention,
    cpu=cpu.sequence_attention,
    cuda=cuda.sequence_attention,
    checks=compute.check_sequences,
)


@sequence_attention_op.sample_inputs
def _even_sequences(
    _: Any, query: Type, key: Type, __: Type, offsets: Type, *___: Any, **____: Any
) -> dict[str, Any]:
    rows = {"offsets": query.shape[-2], "key_offsets": key.shape[-2]}
    return {name: np.linspace(0, total, offsets.shape[0]).round() for name, total in rows.items()}


@define_op("ext.packed_attention", known_as="attention")
def packed_attention_op(
    query: Type, key: Type, value: Type, offsets: Type, mask: Type, *, heads: Heads
) -> Type:
    """`attention` within each sequence of a batch whose padding has been taken out.

    Parameters
    ----------
    query, key, value : (Tensor) Floats, shape [1, rows, columns].
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    mask : (Tensor) Added to the scores, or bool; shape [1, 1, 1, rows].
    """
    infer_shape.expect_dtype(mask, ("bool", query.dtype))
    for each in (query, key, value):
        infer_shape.expect_rank(each, 3)
        infer_shape.expect_shape(each, [1, query.shape[1], each.shape[2]])
    _expect_heads(query, key, value, heads)
    infer_shape.expect_offsets(offsets)
    infer_shape.expect_shape(mask, [1, 1, 1, key.shape[1]])
    return query.with_extent(2, heads.heads * heads.value_size)


packed_attention_op.implement(
    compute.packed_attention,
    cpu=cpu.packed_attention,
    checks=lambda query, _, __, offsets, *___, **____: check_offsets(offsets, query.shape[1]),
)
packed_attention_op.sample_inputs(
    lambda *given, **_: {"offsets": _even_sequences(*given)["offsets"]}
)


def heads_of(op: str, name: str, found: Type, count: int | None) -> tuple[int, int]:
    """The number of heads in a tensor, and their size."""
    if found.rank == 4 and known(found.shape[1], found.shape[3]):
        return found.shape[1], found.shape[3]
    if found.rank not in (2, 3) or not known(columns := found.shape[-1]):
        raise ValueError(f"{op}: {name} must have rank 2 to 4, and static heads and columns")
    count = 1 if count is None else integer(op, "heads", count)
    if count <= 0 or columns % count:
        raise ValueError(f"{op}: the {columns} columns of {name} are not {count} heads")
    return count, columns // count


def attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Expr | None = None,
    *,
    heads: int | None = None,
    key_heads: int | None = None,
    scale: float | None = None,
    causal: bool | str = False,
    lengths: Expr | None = None,
    zero_if_masked: bool = False,
    window: int = 0,
) -> Any:
    """``softmax(query @ key.T * scale + mask) @ value`` for each head. No score matrix is stored.

    Parameters
    ----------
    query, key, value : (Tensor) Floats of shape [batch, heads, rows, size], or [batch, rows,
        heads * size]. The result has the form of `query`. Or each a Ragged of shape [rows, heads *
        size]: each sequence then attends to the keys of the same number, and nothing is padded.
    mask : (Tensor) Added to the scores; or bool, True where a key counts. It broadcasts to [batch,
        heads, queries, keys] on all axes but the last.
    heads, key_heads : For tensors whose heads lie side by side. Fewer heads of keys and values are
        each shared by a group of the queries'.
    scale : By default one over the root of the size.
    causal : True lets query i see the keys up to i. "end" lines up the last query with the last
        key instead, as a key-value cache needs.
    lengths : (Tensor) How many keys each item of the batch has, shape [batch]. The rest of a cache
        that is only partly filled is not read.
    zero_if_masked : A query that sees no key gives zeros, as in PyTorch, and not NaN.
    window : If not 0, a causal query sees only so many keys, of which its own is the last.
    """
    types = [known_type("attention", each) for each in (query, key, value)]
    count, size = heads_of("attention", "query", types[0], heads)
    key_count, _ = heads_of("attention", "key", types[1], count if key_heads is None else key_heads)
    if causal not in (False, True, "end"):
        raise ValueError(f"attention: causal {causal!r} is none of (False, True, 'end')")
    found = Heads(
        count,
        key_count,
        size,
        heads_of("attention", "value", types[2], key_count)[1],
        float(number("attention", "scale", max(size, 1) ** -0.5 if scale is None else scale)),
        merged=types[0].rank < 4,
        causal=causal if isinstance(causal, str) else "start" * causal,
        zero_if_masked=flag("attention", "zero_if_masked", zero_if_masked),
        window=integer("attention", "window", window),
    )
    if types[1].rank < 4 and types[1].shape[-1] != key_count * size:
        raise ValueError(
            f"attention: key has {types[1].shape[-1]} columns, not {key_count} heads of {size}"
        )
    if isinstance(query, Ragged) and types[0].rank == 2:
        if mask is not None or lengths is not None or not isinstance(key, Ragged):
            raise TypeError(
                "attention: ragged queries need ragged keys, and take no mask or lengths"
            )
        return sequence_attention_op(
            query, key, value, query.offsets[-1], key.offsets[-1], heads=found
        )
    for _ in range(0 if mask is None else 4 - known_type("attention", mask).rank):
        mask = host.current().stock("expand_dims", mask, 0)
    return attention_op(query, key, value, mask, lengths, heads=found)
