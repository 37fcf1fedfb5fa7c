"""LLVM 21 and later reject the debug record that TVM 0.19 gives a `let` of a float or a vector.

That breaks stock's bilinear resize and integer `Mod`, among others. So just before code generation
each such value is put in an array of one element, which LLVM keeps in a register.
"""

from typing import Any

import tvm

from ..compat import HAS_RELAY, Expr, PrimFunc, Stmt, tir
from ..vectors import is_float, lanes_of

_BUILD = "target.build.llvm"


def install() -> None:
    """Put the cure in front of LLVM, for stock's kernels as for the plugin's."""
    build = tvm.get_global_func(_BUILD, allow_missing=True)
    if HAS_RELAY and build is not None:
        cure = tir.transform.prim_func_pass(lambda f, *_: _without_lets(f), 0, "tvm_ext.Lets")
        tvm.register_func(_BUILD, lambda mod, target: build(cure(mod), target), override=True)


def _without_lets(function: PrimFunc) -> PrimFunc:
    body = _transform(function.body, None, _statement, ["tir.LetStmt"])
    if _has_let(body):
        body = _transform(body, _store, None, ["tir.BufferStore"])
        body = _transform(body, None, _inlined, ["tir.Let"])
    return function.with_body(body)


def _transform(*arguments: Any) -> Stmt:
    return tir.stmt_functor.ir_transform(*arguments)


def _has_let(statement: Stmt) -> bool:
    return not _transform(statement, lambda let: let.body, None, ["tir.Let"]).same_as(statement)


def _is_rejected(let: Any) -> bool:
    """The record of a float's bits comes to speak of the float."""
    is_bits = isinstance(let.value, tir.Call) and let.value.op.name == "tir.reinterpret"
    is_number = let.var.dtype != "handle"
    return lanes_of(let.var) > 1 or is_float(let.var.dtype) or (is_bits and is_number)


def _held(slot: Any, value: Expr, body: Stmt) -> Stmt:
    body = tir.SeqStmt([tir.BufferStore(slot, value, [0]), body])
    return tir.Allocate(slot.data, slot.dtype, [1], tir.const(True), body)


def _slot(let: Any) -> tuple[Any, Any]:
    """An array for the value of `let`, and the body that reads it from there."""
    slot = tir.decl_buffer([1], let.var.dtype, scope="local")
    return slot, tir.stmt_functor.substitute(let.body, {let.var: tir.BufferLoad(slot, [0])})


def _statement(let: Stmt) -> Stmt | None:
    if not _is_rejected(let):
        return None
    slot, body = _slot(let)
    return _held(slot, let.value, body)


def _store(store: Stmt) -> Stmt:
    """Move the lets of a stored value in front of the store, unless a condition guards them."""
    values = []

    def visit(node: Expr) -> Expr | None:
        if isinstance(node, tir.Call):
            return node if node.op.name == "tir.if_then_else" else None
        value = lifted(node.value)
        slot, body = _slot(node)
        values.append((slot, value))
        return lifted(body)

    def lifted(expr: Expr) -> Expr:
        return _transform(tir.Evaluate(expr), visit, None, ["tir.Let", "tir.Call"]).value

    if _has_let(store):
        store = tir.BufferStore(store.buffer, lifted(store.value), store.indices)
    for slot, value in reversed(values):
        store = _held(slot, value, store)
    return store


def _inlined(let: Expr) -> Expr | None:
    """LLVM finds the common value again."""
    if not _is_rejected(let):
        return None
    return tir.stmt_functor.substitute(let.body, {let.var: let.value})
