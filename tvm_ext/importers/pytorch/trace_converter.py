"""Stock's converter, with the plugin's ops in its table."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import relay
from tvm.relay.frontend import pytorch as stock

from relay_ops.hosts.relay.crossing import on_nodes
from relay_ops.hosts.relay.types import to_relay, type_of
from topi_ext.scalar import fold, known

from . import bags, indexing, pooling, slicing

#: Each takes the arguments of its aten op, in order.
_OPS: dict[str, Callable[..., Any]] = pooling.OPS | slicing.OPS | bags.OPS | indexing.OPS
#: The ops through which stock makes later users of a tensor see an assignment to it.
_VIEWS = ("aten::slice", "aten::select", "aten::unsqueeze")


class Converter(stock.PyTorchOpConverter):
    """Converts the nodes of one graph."""

    def create_convert_map(self) -> None:
        super().create_convert_map()
        for name, convert in _OPS.items():
            self.convert_map[f"aten::{name}"] = functools.partial(self._call, convert)
        self.convert_map["aten::concatenate"] = self.concatenate

    def _call(self, convert: Callable[..., Any], inputs: Sequence[Any], _: Sequence[str]) -> Any:
        return on_nodes(convert, inputs, self._type_of)

    def _type_of(self, expr: relay.Expr) -> Any:
        """Within the control flow of a scripted module, only stock can tell a type."""
        return to_relay(found) if (found := type_of(expr)) else self.infer_type(expr)

    def _shape_of(self, expr: relay.Expr) -> list[Any]:
        return [n if known(n) else None for n in map(fold, self._type_of(expr).shape)]

    def convert_operators(self, operators: Any, outputs: Any, ret_names: Any) -> list[Any]:
        """Stock would leave the indices of `adaptive_max_pool1d` out of the results, by name."""
        self.values = outputs
        super().convert_operators(operators, outputs, [])
        return [stock._wrap_const(outputs[name]) for name in ret_names]

    def concatenate(self, inputs: Any, input_types: Any) -> Any:
        """Empty parts count for the dtype only. PyTorch lets one of shape (0,) join any rank."""
        parts, axis = inputs
        if not isinstance(parts, list):
            return super().concatenate(inputs, input_types)
        parts = self.pytorch_promote_types(parts, [None] * len(parts))
        parts = [each for each in parts if self._shape_of(each) != [0]] or parts[:1]
        parts = [each for each in parts if self._shape_of(each)[axis] != 0] or parts[:1]
        return relay.concatenate(parts, axis) if parts[1:] else parts[0]

    def inplace_copy(self, inputs: Any, input_types: Any) -> Any:
        """``x[...] = value`` gives the new x. Stock finds x through its own slices only."""
        views: list[Any] = []
        viewed = self.current_op[-1].inputsAt(0)
        while viewed.node().kind() in _VIEWS:
            views.insert(0, viewed.node())
            viewed = viewed.node().inputsAt(0)
        whole = self.values[viewed.debugName()]
        extents = self._shape_of(whole)
        if None in extents:
            raise ValueError("from_pytorch: a tensor that is assigned to needs a static shape")
        # The same views of the tensor's positions say where the values go.
        places = relay.arange(relay.const(math.prod(extents), "int64"), dtype="int64")
        places = relay.reshape(places, extents, allowzero=True)
        for view in views:
            arguments = [self.values[each.debugName()] for each in view.inputs()]
            places = self.convert_map[view.kind()]([places, *arguments[1:]], ["int64"])
        if 0 in self._shape_of(places):
            return whole
        values = relay.cast(stock._wrap_const(inputs[1]), self.infer_type(whole).dtype)
        values = relay.reshape(
            relay.broadcast_to_like(values, relay.cast_like(places, values)), [-1]
        )
        flat = relay.scatter_nd(relay.reshape(whole, [-1]), relay.reshape(places, [1, -1]), values)
        return relay.reshape(flat, extents)

    def numel(self, inputs: Any, input_types: Any) -> Any:
        """A constant if it can be, so that what is computed from it has a static shape."""
        extents = self._shape_of(inputs[0])
        if None in extents:
            return super().numel(inputs, input_types)
        return relay.const(math.prod(extents), "int64")
