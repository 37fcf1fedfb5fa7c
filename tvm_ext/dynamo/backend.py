"""Compiling the graphs that Dynamo captures.

Dynamo passes weights as arguments. Here they become constants, so that they can be packed, and a
graph is built again when they have changed.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

import tvm_ext

from .. import forks
from ..errors import cause_of
from ..importers import onnx_file, pytorch, torch_export
from . import splitting, weights
from .splitting import example_of

#: A graph keeps so many builds: for several modules of one class, or for numbers that vary.
_MOST_KEPT = 64
#: After so many builds in a row for one module, each of which was called once, none is made.
_MOST_WASTED = 4
_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")
_warned: set[str] = set()


def backend(captured: Any, example_inputs: Sequence[Any], **_: Any) -> Callable[..., Any]:
    """The function that Dynamo calls in place of the graph `captured`."""
    pairs = zip(captured.graph.find_nodes(op="placeholder"), example_inputs, strict=True)
    names = {node.name for node, value in pairs if _is_weight(node, value)}
    whole = splitting.split(captured)
    if (head := getattr(whole, splitting.HEAD, None)) is None:
        return captured.forward
    if reason := splitting.obstacle(head):
        _warn(reason)
        return captured.forward
    (call,) = whole.graph.find_nodes(op="call_module", target=splitting.HEAD)
    setattr(whole, splitting.HEAD, _Compiled(head, [each.name in names for each in call.args]))
    return whole.forward


def _is_weight(node: Any, value: Any) -> bool:
    is_buffer = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    is_static = all(isinstance(each, int) for each in getattr(example_of(node), "shape", [None]))
    return is_static and (isinstance(value, torch.nn.Parameter) or bool(is_buffer))


def _is_number(node: Any) -> bool:
    """Dynamo passes a float that may vary as a tensor, and takes its `item`."""
    value = example_of(node)
    if not isinstance(value, torch.Tensor):
        return True
    return not value.shape and all(each.target == "item" for each in node.users)


class _Item(NamedTuple):
    """Such a tensor, as a constant."""

    value: Any

    def item(self) -> Any:
        return self.value


def _number(value: Any) -> Any:
    return _Item(value.item()) if isinstance(value, torch.Tensor) else value


def _warn(reason: str) -> None:
    if reason not in _warned:
        _warned.add(reason)
        warnings.warn(f"tvm_ext runs a graph eagerly: {reason}", stacklevel=2)


class _Compiled(torch.nn.Module):
    """Stands for `head`. `are_weights` has an entry for each of its arguments."""

    def __init__(self, head: Any, are_weights: Sequence[bool]) -> None:
        super().__init__()
        self._head, self._building = head, forks.Lock()
        parameters = head.graph.find_nodes(op="placeholder")
        self._examples = list(map(example_of, parameters))
        self._converters = [_converter(example_of(x)) for x in splitting.results_of(head)]
        self._is_single = not isinstance(head.graph.output_node().args[0], tuple | list)
        self._weights = [at for at, flag in enumerate(are_weights) if flag]
        tensors = [at for at, node in enumerate(parameters) if not _is_number(node)]
        self._inputs = [at for at in tensors if at not in self._weights]
        axes = {
            str(extent): (number, axis)
            for number, at in enumerate(self._inputs)
            for axis, extent in enumerate(self._examples[at].shape)
        }
        others = [at for at in range(len(self._examples)) if at not in tensors]
        #: For each argument that is the extent of an input: that input's number, and the axis.
        self._extents = {at: axes[k] for at in others if (k := str(self._examples[at])) in axes}
        self._numbers = [at for at in others if at not in self._extents]
        #: The fingerprints of the weights, and the models that have those. None if it runs eagerly.
        self._builds: dict[Any, tuple[Any, list[Any]]] | None = {}
        self._wasted = 0

    def forward(self, *args: Any) -> Any:
        with self._building:
            model = self._model(args)
        if model is None:
            return self._head(*args)
        feeds = {x.name: args[at] for x, at in zip(model.inputs, self._inputs, strict=True)}
        try:
            arrays = model.run(feeds)
        except ValueError:  # PyTorch says what is wrong with the data, in its own way
            return self._head(*args)
        outputs = [convert(x) for convert, x in zip(self._converters, arrays, strict=True)]
        return outputs[0] if self._is_single else tuple(outputs)

    def _model(self, args: Sequence[Any]) -> Any:
        """The build for `args`; None if the graph runs eagerly."""
        if (builds := self._builds) is None:
            return None
        owner = tuple([id(args[at]) for at in self._weights])
        values = [weights.fingerprint(args[at]) for at in self._weights]
        key = owner, torch.get_num_threads(), *(repr(_number(args[at])) for at in self._numbers)
        built_from, models = builds.get(key, (values, []))
        models = models if built_from == values else []
        for model in models:
            if all(map(_fits, model.inputs, (args[at] for at in self._inputs))):
                self._wasted = 0
                return model
        try:
            self._wasted += any(each[0] == owner for each in builds)
            if self._wasted > _MOST_WASTED:
                raise ValueError("its weights, or the numbers that it takes, change with each call")
            builds[key] = values, [*models, model := self._build(args)]
        except Exception as error:
            self._builds = None
            _warn(cause_of(error))
            return None
        if len(builds) > _MOST_KEPT:
            del builds[next(iter(builds))]
        return model

    def _build(self, args: Sequence[Any]) -> Any:
        auto, inputs = torch.export.Dim.AUTO, tuple(args[at].detach() for at in self._inputs)
        dynamic = tuple(
            {
                axis: auto
                for axis, n in enumerate(self._examples[at].shape)
                if not isinstance(n, int)
            }
            for at in self._inputs
        )
        module = _Bound(self._head, args, self._weights, self._inputs, self._extents)
        options = {"args": inputs, "dynamic_shapes": (dynamic,) if any(dynamic) else None}
        program = torch_export.exported(module.eval(), pytorch.KEPT, **options)
        signature = program.exported_program.graph_signature
        if len(signature.output_specs) > len(signature.user_outputs):
            raise ValueError("it changes its inputs or its weights")
        proto = torch_export.proto_of(program)
        if any(x.op_type.startswith(_RANDOM) for x in onnx_file.nodes_in(proto.graph.node)):
            raise ValueError("it draws random numbers, which PyTorch's seed would not repeat")
        return tvm_ext.compile(proto, threads=torch.get_num_threads())


class _Bound(torch.nn.Module):
    """`head` as a function of the tensors at `inputs` alone; see `_Compiled`."""

    def __init__(
        self,
        head: Any,
        args: Sequence[Any],
        weights: Sequence[int],
        inputs: Sequence[int],
        extents: Mapping[int, tuple[int, int]],
    ) -> None:
        super().__init__()
        self.head, self._inputs, self._extents = head, inputs, extents
        self._numbers = [
            None if at in (*weights, *inputs) else _number(x) for at, x in enumerate(args)
        ]
        for at in weights:
            self.register_buffer(f"weight{at}", args[at].detach().clone())

    def forward(self, *tensors: Any) -> Any:
        args = [getattr(self, f"weight{at}", each) for at, each in enumerate(self._numbers)]
        for at, each in zip(self._inputs, tensors, strict=True):
            args[at] = each
        for at, (number, axis) in self._extents.items():
            args[at] = tensors[number].shape[axis]
        return self.head(*args)


def _fits(spec: Any, tensor: Any) -> bool:
    """The exporter may have fixed an extent that Dynamo left dynamic."""
    return all(a == b for a, b in zip(spec.shape, tensor.shape, strict=True) if isinstance(a, int))


def _converter(example: Any) -> Callable[[np.ndarray], Any]:
    """From a result to what PyTorch gives: the same memory, unless that has another order."""
    if not isinstance(example, torch.Tensor):
        return int
    dtype, order = example.dtype, None if example.is_contiguous() else example.dim_order()

    def convert(array: np.ndarray) -> Any:
        if dtype == torch.bfloat16:
            tensor = torch.from_numpy(array.view("int16")).view(dtype)
        else:
            tensor = torch.from_numpy(array).to(dtype)
        if order is None:
            return tensor
        return torch.empty_permuted(tensor.shape, order, dtype=dtype).copy_(tensor)

    return convert
