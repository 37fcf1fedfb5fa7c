"""Tokens from an exported decoder, one step of a context at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .serving import Model

#: By the names that exporters use: an input for the `tokens` that come after `start` others.
_INPUTS: dict[str, Callable[[Sequence[int], int], Any]] = {
    "input_ids": lambda tokens, start: [tokens],
    "attention_mask": lambda tokens, start: np.ones((1, start + len(tokens)), "int64"),
    "position_ids": lambda tokens, start: start + np.arange(len(tokens))[None],
    "cache_position": lambda tokens, start: start + np.arange(len(tokens)),
    "use_cache_branch": lambda tokens, start: [start > 0],
    "num_logits_to_keep": lambda tokens, start: 1,
}
#: A prompt is taken in pieces of so many tokens, which bounds the memory that it takes.
_PIECE = 512

Sampler = Callable[[np.ndarray], int]


def sampler(
    temperature: float = 0, top_k: int = 0, top_p: float = 1, seed: int | None = None
) -> Sampler:
    """The function that draws a token from logits. At `temperature` 0 it takes the likeliest.

    Otherwise it draws among the `top_k` likeliest, if that is not 0, and of those among the fewest
    that have `top_p` of the probability.
    """
    if not (0 <= temperature < np.inf and top_k >= 0 and 0 < top_p <= 1):
        raise ValueError(
            "sampling needs a temperature and a top_k from 0 on, and a top_p in (0, 1]"
        )
    random = np.random.default_rng(seed)

    def draw(logits: np.ndarray) -> int:
        if not temperature:
            return int(logits.argmax())
        tokens = np.arange(len(logits))
        if 0 < top_k < len(logits):
            tokens = np.argpartition(-logits, top_k)[:top_k]
        if top_p < 1:
            tokens = tokens[np.argsort(-logits[tokens])]
        totals = np.exp((logits[tokens].astype("float64") - logits.max()) / temperature).cumsum()
        last = np.searchsorted(totals, top_p * totals[-1])
        return int(tokens[np.searchsorted(totals, random.random() * totals[last], "right")])

    return draw


def generate(model: Model, prompt: Sequence[int], draw: Sampler | None = None) -> Iterator[int]:
    """The tokens that follow `prompt`, without end. By default each is the likeliest."""
    context, draw = model.context(), draw or sampler()
    names = [each.name for each in context.inputs]
    if unknown := [name for name in names if name not in _INPUTS]:
        raise ValueError(f"generate: a decoder of text has no input {unknown[0]}")
    if not len(prompt):
        raise ValueError("generate: the prompt has no tokens")
    at = [each.name for each in context.outputs].index("logits")
    pending, start = list(prompt), 0
    while True:
        tokens, pending = pending[:_PIECE], pending[_PIECE:]
        logits = context.run({name: _INPUTS[name](tokens, start) for name in names})[at]
        start += len(tokens)
        if not pending:
            pending = [draw(logits[0, -1])]
            yield pending[0]
