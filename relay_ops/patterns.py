"""Rewrite rules of your own: put an op in the place of a pattern, or of a stock op."""

from collections.abc import Callable
from typing import Any

from .graph.matching import USER_RULES, Pattern, call, constant, matching, value, where
from .graph.nodes import Node, const, stock
from .op import Hook

__all__ = ["Node", "Pattern", "call", "const", "constant", "rewrite", "stock", "value", "where"]


def rewrite(pattern: Pattern | str | Any) -> Callable[[Hook], Hook]:
    """Decorator that adds a rule to the pipeline, before the built-in ones.

    The rule is called as ``rule(node, **named)`` for each `Node` that matches `pattern`, or that
    calls the op of that name. It gives a node of the same type, or None to leave this one alone.
    Ops and the functions of `relay_ops` can be called on nodes. Defining a rule again replaces it.
    """
    matched = pattern if isinstance(pattern, Pattern) else call(pattern)

    def register(rule: Hook) -> Hook:
        USER_RULES[rule.__module__, rule.__qualname__] = matching(matched)(rule)
        return rule

    return register
