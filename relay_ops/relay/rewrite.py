"""Applying the rewrite rules to a module."""

import collections

import tvm
from tvm import relay

from ..host import Expr
from . import rules
from .graph import nodes_of
from .types import type_of

_RULES = (
    rules.drop_identity,
    rules.merge_slices,
    rules.drop_split_concat,
    rules.use_global_pool,
    rules.fold_padding,
)
#: A function with one of these attributes is fused already, or belongs to another compiler.
_CLOSED = ("Primitive", "Compiler", "Composite")


def simplify(mod: tvm.IRModule) -> tvm.IRModule:
    """A typed module that computes what `mod` does, with less work around pools and slices."""
    changed = True
    while changed:
        mod, changed = relay.transform.InferType()(mod), False
        for name, function in list(mod.functions.items()):
            if isinstance(function, relay.Function) and not _is_closed(function):
                rewritten = _rewritten(function)
                if not rewritten.same_as(function):
                    mod.update_func(name, rewritten)
                    changed = True
    return mod


def _is_closed(function: relay.Function) -> bool:
    return bool(function.attrs) and any(key in function.attrs for key in _CLOSED)


def _rewritten(function: relay.Function) -> relay.Function:
    nodes = nodes_of(function.body)
    inner = [node for node in nodes if isinstance(node, relay.Function) and _is_closed(node)]
    closed = {node for each in inner for node in nodes_of(each)}
    calls = [
        node for node in nodes if isinstance(node, relay.Call) and node.args and node not in closed
    ]
    # Calls in different branches or scopes must not come to depend on each other.
    flat = not any(isinstance(node, relay.Let | relay.If | relay.Match) for node in nodes)
    readers = collections.defaultdict(list)
    for call in calls if flat else ():
        readers[call.args[0]].append(call)
    replacements = {}
    for call in calls:
        found = next((new for rule in _RULES if (new := rule(call)) is not None), None)
        if found is None and len(readers[call.args[0]]) > 1:
            found = rules.share_max_pools(call, readers[call.args[0]])
        if found is not None:
            replacements[call] = found
    body = function.body
    if replacements:
        replacer = _Replacer(replacements)
        for node in nodes:  # producers first, so that a deep graph needs no deep recursion
            replacer.visit(node)
        body = replacer.visit(body)
    body = _distinct(body)
    if body.same_as(function.body):
        return function
    return relay.function.FunctionWithFields(function, body=body)


class _Replacer(relay.ExprMutator):
    def __init__(self, replacements: dict[Expr, Expr]) -> None:
        super().__init__()
        self.replacements = replacements

    def visit_call(self, call: relay.Call) -> Expr:
        if call in self.replacements:
            return self.visit(self.replacements[call])
        return super().visit_call(call)

    def visit_tuple_getitem(self, item: relay.TupleGetItem) -> Expr:
        whole = self.visit(item.tuple_value)
        if isinstance(whole, relay.Tuple):
            return whole.fields[item.index]
        return super().visit_tuple_getitem(item)


def _distinct(body: Expr) -> Expr:
    """The AOT executor fills only one of two outputs that are the same value, so copy repeats."""
    if not isinstance(body, relay.Tuple):
        return body
    latest: dict[Expr, Expr] = {}
    fields = []
    for field in body.fields:
        is_repeat = field in latest and type_of(field) is not None
        latest[field] = relay.copy(latest[field]) if is_repeat else field
        fields.append(latest[field])
    return relay.Tuple(fields) if len(set(fields)) > len(latest) else body
