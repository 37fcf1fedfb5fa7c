"""Watching a Relay build, to learn what each kernel stands for."""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relay

from relay_ops.attributes import to_strings
from relay_ops.host import Expr
from relay_ops.hosts.relay import attrs
from relay_ops.hosts.relay.expressions import nodes_of, op_name
from relay_ops.hosts.relay.reading import layers_of
from relay_ops.hosts.relay.types import fields_of
from relay_ops.op import registered_ops

from ..serving import work
from ..serving.manifest import KernelInfo, Product


class Watcher:
    """Gathers the kernels by the hash that Relay labels them with, and their methods by symbol.

    `chosen` is a list of `topi_ext.methods`, and `status` takes a line of progress.
    """

    def __init__(self, chosen: list[str], status: Callable[[str], None]) -> None:
        self.kernels: dict[str, KernelInfo] = {}
        self.methods: dict[str, list[str]] = {}
        self._chosen, self._status, self._lowered = chosen, status, 0

    def instrument(self) -> Any:
        """For a `PassContext`."""
        return before_passes({"LowerTE": self._fused, "tir.BindParams": self._scheduled})

    def _fused(self, mod: tvm.IRModule) -> None:
        if self.kernels:  # the VM lowers once more, for the arithmetic on sizes that it adds
            return
        self._chosen.clear()  # those of constant folding
        for function in _fused_calls(mod):
            key = str(function.attrs["hash"])
            calls = list(filter(op_name, nodes_of(function.body)))
            if key not in self.kernels:
                products = filter(None, (_product(function, call) for call in calls))
                self.kernels[key] = KernelInfo(list(map(op_name, calls)), [], next(products, None))
            layers = dict.fromkeys(name for call in calls for name in layers_of(call))
            self.kernels[key].layers.append(list(layers))

    def _scheduled(self, mod: tvm.IRModule) -> None:
        """This is the last pass in the lowering of a kernel."""
        if self._chosen:
            for symbol in mod.get_global_vars():
                self.methods[str(symbol.name_hint)] = list(dict.fromkeys(self._chosen))
            self._chosen.clear()
        self._lowered += 1
        count = len(self.kernels)
        self._status(f"kernel {self._lowered} of {count}" if self._lowered < count else "LLVM")


def before_passes(actions: dict[str, Callable[[tvm.IRModule], None]]) -> Any:
    """An instrument that shows the module to a function before each pass of some name."""

    @tvm.instrument.pass_instrument
    class Instrument:
        def run_before_pass(self, mod: tvm.IRModule, info: Any) -> None:
            if action := actions.get(info.name):
                action(mod)

    return Instrument()


def _fused_calls(mod: tvm.IRModule) -> list[relay.Function]:
    """The function that each call of a kernel runs, in running order."""
    called = []
    for _, function in sorted(mod.functions.items(), key=lambda item: item[0].name_hint):
        nodes = nodes_of(function.body) if isinstance(function, relay.Function) else []
        bound = {each.var: each.value for each in nodes if isinstance(each, relay.Let)}
        called += [bound.get(each.op, each.op) for each in nodes if isinstance(each, relay.Call)]
    return [f for f in called if isinstance(f, relay.Function) and "Primitive" in (f.attrs or ())]


def _product(function: relay.Function, call: Expr) -> Product | None:
    """`call`, if its arithmetic can be counted from the arguments of the kernel."""
    name, op = op_name(call), registered_ops().get(op_name(call))
    if name in work.STOCK_PRODUCTS:
        given = {key: getattr(call.attrs, key, None) for key in work.STOCK_ATTRIBUTES}
        pairs: Any = [
            (key, repr(str(value) if isinstance(value, str) else bool(value)))
            for key, value in given.items()
        ]
    elif op and "flops" in op.hooks:
        pairs = to_strings(op, attrs.decode(op, call.attrs))
    else:
        return None
    places: dict[Expr, range] = {}
    for parameter in function.params:
        start = sum(map(len, places.values()))
        places[parameter] = range(start, start + len(fields_of(parameter.checked_type)))
    inputs = [
        e for arg in call.args for e in (arg.fields if isinstance(arg, relay.Tuple) else [arg])
    ]
    if not all(each in places for each in inputs):
        return None
    return Product(name, pairs, [at for each in inputs for at in places[each]])
