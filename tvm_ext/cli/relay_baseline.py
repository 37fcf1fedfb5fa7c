"""See `baseline`: on TVM 0.19."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relay

from relay_ops import kernel
from relay_ops.host import Expr
from relay_ops.hosts.relay import attrs, templates
from relay_ops.hosts.relay.calls import inputs_of, make_call
from relay_ops.hosts.relay.expressions import nodes_of, op_name
from relay_ops.hosts.relay.types import from_relay
from relay_ops.op import Op, registered_ops
from topi_ext.scalar import known

from ..serving.compiling import build_module
from ..serving.relay.kernels import before_passes
from .baseline import Session, Use, is_timed_alone
from .details import describe
from .stock_onnx import imported_by_stock
from .stock_ops import with_stock_ops

#: Ops whose result holds values of their first input.
_CARRIERS = {"cast", "concatenate", "expand_dims", "reshape", "squeeze", "take"}
_CARRIERS |= {"ext.same_extent", "ext.slice"}


def stock_module(mod: tvm.IRModule, proto: Any) -> tvm.IRModule:
    """`mod` in stock's ops: as stock imports the ONNX model `proto`, or else op for op."""
    if proto is not None:
        return imported_by_stock(proto, mod)
    mod = with_stock_ops(mod)
    if left := sorted({op.label for _, op in _calls(mod)}):
        raise NotImplementedError(f"stock cannot express {', '.join(left)}")
    return mod


def sample_values(mod: tvm.IRModule, seed: int) -> dict[str, np.ndarray]:
    """Values for those inputs of a static module whose readers declare their `sample_inputs`."""
    found: dict[str, np.ndarray] = {}
    for call, op in _calls(relay.transform.InferType()(mod)):
        inputs, attributes = inputs_of(op, call.args), attrs.decode(op, call.attrs)
        types = [from_relay(each.checked_type) for each in inputs]
        if "sample_inputs" not in op.hooks or not all(known(*each.shape) for each in types):
            continue
        arguments, keywords = op.arrange(types, attributes)
        declared = op.hooks["sample_inputs"](np.random.default_rng(seed), *arguments, **keywords)
        for slot, expr in zip(op.slots(len(inputs), attributes), inputs, strict=True):
            if slot.name in declared and isinstance(source := _origin(expr), relay.Var):
                values = np.resize(declared[slot.name], source.checked_type.concrete_shape)
                # Ids that index several tables must fit the smallest.
                found[source.name_hint] = np.minimum(values, found.get(source.name_hint, values))
    return found


def _origin(expr: Expr) -> Expr:
    while op_name(expr) in _CARRIERS or isinstance(expr, relay.Tuple):
        expr = expr.fields[0] if isinstance(expr, relay.Tuple) else expr.args[0]
    return expr


class Uses:
    """Finds the plugin's ops in a build, once their layouts have been chosen."""

    def __init__(self, mod: tvm.IRModule, target: Any) -> None:
        self._target = target
        self._laid_out: list[tvm.IRModule] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Build the model in this block."""
        watcher = before_passes({"FuseOps": self._laid_out.append})
        with tvm.transform.PassContext(instruments=[watcher]):
            yield

    def distinct(self, arrays: Mapping[str, np.ndarray]) -> list[Use]:
        """Each use, with the arguments that it gets when the model runs on `arrays`."""
        mod = relay.transform.InferType()(self._laid_out[0])
        calls = [(c, op, inputs_of(op, c.args)) for c, op in _calls(mod) if is_timed_alone(op)]
        # What a branch or a loop computes cannot be read from outside it.
        nodes = nodes_of(mod["main"].body)
        flat = not any(isinstance(node, relay.If | relay.Let) for node in nodes)
        wanted = [each for *_, inputs in calls for each in inputs if not _any_values_do(each)]
        actual = _values(mod, wanted, arrays, self._target) if wanted and flat else {}
        groups: dict[Any, list[Any]] = {}
        for call, op, inputs in calls:
            if all(each in actual or _any_values_do(each) for each in inputs):
                values = [actual[each] if each in actual else _random(each) for each in inputs]
                types = tuple((value.shape, str(value.dtype)) for value in values)
                key = op.name, tvm.ir.structural_hash(call.attrs), types
                groups.setdefault(key, [op, attrs.decode(op, call.attrs), values, 0])[3] += 1
        return [self._use(*each) for each in groups.values()]

    def _use(
        self, op: Op, attributes: Mapping[str, Any], values: Sequence[np.ndarray], count: int
    ) -> Use:
        variables = [
            relay.var(f"input{i}", shape=each.shape, dtype=str(each.dtype))
            for i, each in enumerate(values)
        ]
        alone = tvm.IRModule.from_expr(
            relay.Function(variables, make_call(op, variables, attributes))
        )
        name = templates.task_name(op, kernel.backend_of(self._target))
        detail = describe(values[0].shape, attributes)
        return Use(op.label, detail, name, count, alone, alone, values)


def _calls(mod: tvm.IRModule) -> list[tuple[Expr, Op]]:
    ops = registered_ops()
    return [
        (node, ops[op_name(node)]) for node in nodes_of(mod["main"].body) if op_name(node) in ops
    ]


def _any_values_do(expr: Expr) -> bool:
    """Whether an op may be timed on made-up values of this argument."""
    found = from_relay(expr.checked_type)
    return known(*found.shape) and found.dtype in ("float16", "float32", "float64")


def _random(expr: Expr) -> np.ndarray:
    found = from_relay(expr.checked_type)
    return np.asarray(np.random.default_rng(0).random(found.shape, "float32"), found.dtype)


def _values(
    mod: tvm.IRModule, exprs: Sequence[Expr], arrays: Mapping[str, np.ndarray], target: Any
) -> dict[Any, Any]:
    """What `exprs` hold when main runs on `arrays`, which are in the order of its parameters."""
    parameters = mod["main"].params
    values = {each: each.data.numpy() for each in exprs if isinstance(each, relay.Constant)}
    values |= zip(parameters, arrays.values(), strict=True)
    if rest := list(dict.fromkeys(each for each in exprs if each not in values)):
        probe = tvm.IRModule.from_expr(relay.Function(parameters, relay.Tuple(rest)))
        outputs = Session(build_module(probe, target), list(arrays.values())).outputs
        values |= zip(rest, outputs, strict=True)
    return values
