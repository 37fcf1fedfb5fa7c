"""Calling stock's converters. Each use stands behind a declaration, like any other converter."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from tvm import relay
from tvm.relay.frontend import onnx as frontend

from relay_ops.hosts.relay.folding import fold_constants
from relay_ops.hosts.relay.types import to_relay

from .converters import OnnxNode

_lock = threading.RLock()
_config: contextvars.ContextVar[Mapping[str, Any]] = contextvars.ContextVar("config")
_converters = functools.cache(frontend._get_convert_map)


@contextlib.contextmanager
def configured(config: Mapping[str, Any]) -> Iterator[None]:
    """Within this block, `convert` gives stock these options."""
    token = _config.set(config)
    try:
        yield
    finally:
        _config.reset(token)


def convert(node: OnnxNode) -> list[relay.Expr]:
    """What stock makes of `node`. It walks all that lies upstream, so it gets stand-ins."""
    attributes = {name: _encoded(value) for name, value in node.attributes.items()}
    attributes["tvm_custom"] = {"name": node.op_type, "num_outputs": node.outputs}
    inputs, originals = [node.known(at) for at in range(len(node.inputs))], {}
    for at, each in enumerate(inputs):
        if not isinstance(each, relay.Constant | None):
            inputs[at] = stand_in = relay.Var("input", to_relay(node.type(at)))
            originals[stand_in.vid] = each
    with _adapted():
        result = _converters(node.opset)[node.op_type](frontend.onnx_input(inputs), attributes, {})
    body = relay.Tuple([result] if isinstance(result, relay.Expr) else list(result))
    bound = relay.bind(body, {each: originals[each.vid] for each in relay.analysis.free_vars(body)})
    return list(bound.fields)


def _encoded(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_encoded, value))
    return value.encode() if isinstance(value, str) else value


@contextlib.contextmanager
def _adapted() -> Iterator[None]:
    settings = {
        "fold_constant": fold_constants,
        "ONNX_DEFAULT_CONFIGS": {**frontend.ONNX_DEFAULT_CONFIGS, **_config.get({})},
    }
    with _lock, contextlib.ExitStack() as undo:
        for name, value in settings.items():
            undo.callback(setattr, frontend, name, getattr(frontend, name))
            setattr(frontend, name, value)
        yield
