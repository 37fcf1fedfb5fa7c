"""From a PyTorch module or exported program to ONNX.

PyTorch's exporter drops `divisor_override`, and spells other pools and bags out as gathers and
loops. So a caller may name aten ops that it converts itself, and each stays one node.
"""

import ast
import contextlib
import importlib.util
import inspect
import json
import logging
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from ..errors import cause_of

#: The domain of those nodes. Their attribute "arguments" is a list in JSON, in which
#: ``{"input": n}`` stands for the node's nth input.
DOMAIN = "tvm_ext.aten"


def expect_installed(*packages: str) -> None:
    """Refuse to go on without the packages of the `torch` extra."""
    for name in packages:
        if importlib.util.find_spec(name) is None:
            raise ImportError(f"a PyTorch model needs {name}: pip install 'tvm-ext[torch]'")


def to_onnx(
    model: Any,
    example: Any = None,
    shapes: Mapping[str, Any] | None = None,
    kept: Collection[str] = (),
) -> onnx.ModelProto:
    """Export a program, or a module on the inputs `example`.

    The axes that `shapes` gives a name or None are dynamic. The aten ops in `kept` stay nodes.
    """
    expect_installed("torch", "onnxscript")
    import torch

    if isinstance(model, torch.export.ExportedProgram):
        if example is not None:
            raise TypeError("an exported program has its inputs already; leave example out")
        return proto_of(exported(model, kept))
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected a PyTorch module or program, not a {type(model).__name__}")
    if example is None:
        raise TypeError("an nn.Module needs example=, a tuple or dict of inputs to export it with")
    args, kwargs = _arguments_in(model, example)
    names = kwargs or _bound(model, args, {})
    dynamic = {name: _dynamic((shapes or {}).get(name)) for name in names}
    with _evaluating(model):
        options = {"dynamic_shapes": dynamic} if any(dynamic.values()) else {}
        return proto_of(exported(model, kept, args=args, kwargs=kwargs, **options))


def exported(model: Any, kept: Collection[str], **options: Any) -> Any:
    """What `torch.onnx.export` gives."""
    import torch

    table = {each: _as_node(name, each) for name in kept for each in _overloads(name)}
    try:
        with _quietly():
            return torch.onnx.export(
                model, **options, dynamo=True, verbose=False, custom_translation_table=table
            )
    except torch.onnx.errors.OnnxExporterError as error:
        raise ValueError(f"PyTorch cannot export it: {cause_of(_root(error))}") from error


def proto_of(program: Any) -> onnx.ModelProto:
    """The model of an `exported` program, with the module's names for its layers and outputs."""
    _name_outputs(program)
    proto = program.model_proto
    for node in proto.graph.node:
        node.name = _layer_name(node)
    return proto


def _name_outputs(program: Any) -> None:
    """What the module gives in a dict is named by its keys, joined by dots."""
    from torch.utils import _pytree as trees

    graph, structure = program.model.graph, program.exported_program.call_spec.out_spec
    given = program.exported_program.graph_signature.user_outputs
    paths = trees.tree_flatten_with_path(trees.tree_unflatten(range(len(given)), structure))[0]
    paths = [path for path, at in paths if given[at] is not None]
    if len(paths) != len(graph.outputs):
        return
    taken = {each.name for each in graph.inputs}
    others = {x.name: x for node in graph for x in node.outputs} | dict(graph.initializers)
    for path, value in zip(paths, graph.outputs, strict=True):
        keys = [getattr(each, "key", getattr(each, "name", None)) for each in path]
        name = ".".join(str(x.idx if k is None else k) for x, k in zip(path, keys, strict=True))
        if keys and keys[0] is not None and name not in taken:
            if name in others:
                others[name].name = f"{name} (inner)"
            value.name = name


def as_tensors(example: Any) -> tuple[Any, ...]:
    """The inputs in `example`, which is a tuple or one input."""
    import torch

    inputs = example if isinstance(example, tuple | list) else (example,)
    return tuple(torch.tensor(x) if isinstance(x, np.ndarray) else x for x in inputs)


def _arguments_in(module: Any, example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A mapping gives keywords, in the order of `forward`. A tokenizer's holds lists by default."""
    import torch

    if not isinstance(example, Mapping):
        return as_tensors(example), {}
    parameters = list(inspect.signature(module.forward).parameters)
    if len(parameters) == 1 and parameters[0] not in example:  # it takes the dict itself
        return (example,), {}
    _bound(module, (), example)
    order = [*(name for name in parameters if name in example), *example]
    found = {name: example[name] for name in order}
    for name, value in found.items():
        if isinstance(value, list) and value and isinstance(value[0], list | int | float):
            found[name] = torch.atleast_2d(torch.tensor(value))
        elif isinstance(value, np.ndarray):
            found[name] = torch.tensor(value)
    return (), found


def _bound(module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
    try:
        return inspect.signature(module.forward).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise TypeError(f"example does not suit {type(module).__name__}.forward: {error}") from None


def _dynamic(shape: Any) -> dict[int, Any] | None:
    import torch

    return {
        axis: extent if isinstance(extent, str) else torch.export.Dim.DYNAMIC
        for axis, extent in enumerate(shape if isinstance(shape, tuple | list) else ())
        if extent in (None, -1) or isinstance(extent, str)
    } or None


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Dropout and batch norms work as in inference, and the module is left as it was."""
    modes = [(each, each.training) for each in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for each, training in modes:
            each.training = training


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own use of PyTorch, and of packages that it can do without."""
    logger = logging.getLogger("torch.onnx")
    with contextlib.ExitStack() as undo, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        yield


def _root(error: BaseException) -> BaseException:
    return _root(error.__cause__) if error.__cause__ else error


def _overloads(name: str) -> list[Any]:
    import torch

    packet = getattr(torch.ops.aten, name, None)
    known = [] if packet is None else packet.overloads()
    return [getattr(packet, each) for each in known if each in ("default", "padding_idx")]


def _arguments(overload: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All arguments of a call of an aten op, in order."""
    defaults = {each.name: each.default_value for each in overload._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)


def _as_node(name: str, overload: Any) -> Callable[..., Any]:
    """The exporter's translation of one op into a node of `DOMAIN`."""
    import onnxscript

    schema = onnx.defs.OpSchema

    def translate(*args: Any, **kwargs: Any) -> Any:
        inputs: list[Any] = []

        def placeholder(value: Any) -> dict[str, int]:
            inputs.append(value)
            return {"input": len(inputs) - 1}

        text = json.dumps(list(_arguments(overload, args, kwargs).values()), default=placeholder)
        names = [f"T{i}" for i in range(len(inputs) + len(overload._schema.returns))]
        parameters = [schema.FormalParameter(each.lower(), each) for each in names]
        signature = schema(
            name,
            DOMAIN,
            1,
            inputs=parameters[: len(inputs)],
            outputs=parameters[len(inputs) :],
            type_constraints=[(each, _TENSORS, "") for each in names],
            attributes=[schema.Attribute("arguments", schema.AttrType.STRING, "")],
        )
        op = onnxscript.values.Op(onnxscript.values.Opset(DOMAIN, 1), name, signature)
        return op(*inputs, arguments=text)

    return translate


_TENSORS = onnx.defs.get_schema("Abs").type_constraints[0].allowed_type_strs


def _layer_name(node: onnx.NodeProto) -> str:
    """Such as ``layer1.0.conv1/conv2d_1``, where the exporter says ``node_conv2d_1``."""
    notes = {each.key: each.value for each in node.metadata_props}
    scopes = ast.literal_eval(notes.get("pkg.torch.onnx.name_scopes", "[]"))
    return "/".join(filter(None, scopes[-2:])) or node.name
