"""The commands' backend on TVM 0.19."""

import contextlib
import functools
import logging
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relay
from tvm.contrib.graph_executor import GraphModule
from tvm.ir import diagnostics
from tvm.runtime.vm import VirtualMachine

import tvm_ext
from relay_ops import kernel
from relay_ops.host import Expr
from relay_ops.op import Op, registered_ops
from relay_ops.relay import attrs, templates
from relay_ops.relay.graph import nodes_of, op_name
from relay_ops.relay.types import from_relay
from topi_ext.builder.scalar import known

from .backend import Kernel, Library, Session, flattened, timer
from .details import describe
from .inputs import Arrays, Ids, Input, Inputs, Offsets
from .stock_ops import with_stock_ops

#: Ops whose result holds the values of their first input.
_CARRIERS = ("cast", "expand_dims", "ext.slice", "reshape", "squeeze")

parse_target = tvm.target.Target


def from_onnx(model: Any, inputs: Inputs) -> "RelayModel":
    """Import an ONNX model."""
    with _quietly():
        return RelayModel(*tvm_ext.from_onnx(model, _shapes(inputs, None)))


def from_paddle(path: pathlib.Path, inputs: Inputs) -> "RelayModel":
    """Import a Paddle model."""
    with _quietly():
        return RelayModel(*tvm_ext.from_paddle(path, _shapes(inputs, -1)))


def _shapes(inputs: Inputs, dynamic: int | None) -> dict[str, list[int | None]]:
    return {
        name: [dynamic if isinstance(extent, str) else extent for extent in each.shape]
        for name, each in inputs.items()
    }


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Raise type errors where Relay would print them, and keep AutoTVM from advising to tune."""

    def render(context: Any) -> None:
        for each in context.diagnostics:
            if each.level <= diagnostics.DiagnosticLevel.ERROR:
                raise TypeError(str(each.message))

    logger = logging.getLogger("autotvm")
    with contextlib.ExitStack() as undo:
        undo.callback(logger.setLevel, logger.level)
        undo.callback(diagnostics.override_renderer, None)
        logger.setLevel(logging.ERROR)
        diagnostics.override_renderer(render)
        yield


@tvm.instrument.pass_instrument
class _BeforeFusion:
    """Keeps the module as it is once layouts have been chosen."""

    def __init__(self, seen: list[tvm.IRModule]) -> None:
        self.seen = seen

    def run_before_pass(self, mod: tvm.IRModule, info: Any) -> None:
        if info.name == "FuseOps":
            self.seen.append(mod)


class RelayModel:
    """See `backend.Model`."""

    def __init__(self, mod: tvm.IRModule, params: Mapping[str, Any] | None = None) -> None:
        self.mod, self.params = relay.transform.InferType()(mod), dict(params or {})
        self._laid_out: list[tvm.IRModule] = []

    @property
    def inputs(self) -> Inputs:
        """The parameters of main that are not weights."""
        types = {each.name_hint: from_relay(each.checked_type) for each in self.mod["main"].params}
        return {
            name: Input(tuple(size if known(size) else "" for size in each.shape), each.dtype)
            for name, each in types.items()
            if name not in self.params
        }

    def build(self, target: Any) -> Library:
        self._laid_out.clear()
        needs_vm = any(map(_needs_vm, nodes_of(self.mod["main"].body)))
        watcher = _BeforeFusion(self._laid_out)
        with _quietly(), tvm.transform.PassContext(opt_level=3, instruments=[watcher]):
            if needs_vm:
                executable = relay.vm.compile(self.mod, target, params=self.params)
                return Library(executable, "vm", functools.partial(_start_vm, executable))
            factory = relay.build(self.mod, target, params=self.params)
        return Library(factory, "graph", functools.partial(_start_graph, factory))

    def build_stock(self, target: Any) -> Library:
        mod = with_stock_ops(self.mod)
        if left := sorted({op.label for _, op in _uses(mod)}):
            raise NotImplementedError(f"stock cannot express {', '.join(left)}")
        return RelayModel(mod, self.params).build(target)

    def roles(self) -> Mapping[str, Ids | Offsets]:
        roles: dict[str, Ids | Offsets] = {}
        for call, op in _uses(self.mod):
            given = dict(zip(op.inputs, call.args, strict=True))
            if "ids" in given and (name := _input_behind(given["ids"])):
                rows, other = _rows(given["weight"]), roles.get(name)
                if known(rows):
                    roles[name] = Ids(min(rows, other.limit) if isinstance(other, Ids) else rows)
            if "offsets" in given and known(total := _rows(given.get("ids", call.args[0]))):
                offsets = given["offsets"]
                closed = op_name(offsets) != "concatenate"
                if name := _input_behind(offsets if closed else offsets.args[0][0]):
                    roles[name] = Offsets(total, closed)
        return roles

    def kernels(self, target: Any, arrays: Arrays) -> Sequence[Kernel]:
        mod = relay.transform.InferType()(self._laid_out[0])
        # What a branch or a loop computes cannot be read from outside it.
        calls = [call for call, _ in _uses(mod)]
        flat = not any(
            isinstance(node, relay.If | relay.Let) for node in nodes_of(mod["main"].body)
        )
        wanted = [arg for call in calls for arg in call.args if not _any_values_do(arg)]
        actual = _values(mod, wanted, arrays, target) if wanted and flat else {}
        groups: dict[Any, list[Any]] = {}
        for call in calls:
            if all(arg in actual or _any_values_do(arg) for arg in call.args):
                values = [actual[arg] if arg in actual else _random(arg) for arg in call.args]
                types = tuple((value.shape, str(value.dtype)) for value in values)
                key = call.op.name, tvm.ir.structural_hash(call.attrs), types
                groups.setdefault(key, [call, values, 0])[2] += 1
        return [_kernel(call, values, count, target) for call, values, count in groups.values()]


def _needs_vm(node: Expr) -> bool:
    if isinstance(node, relay.Call | relay.Var):
        return bool(relay.ty.is_dynamic(node.checked_type))
    return isinstance(node, relay.If | relay.Let)


def _uses(mod: tvm.IRModule) -> list[tuple[Expr, Op]]:
    ops = registered_ops()
    return [
        (node, ops[op_name(node)]) for node in nodes_of(mod["main"].body) if op_name(node) in ops
    ]


def _rows(expr: Expr) -> Any:
    return from_relay(expr.checked_type).shape[0]


def _input_behind(expr: Expr) -> str | None:
    while op_name(expr) in _CARRIERS:
        expr = expr.args[0]
    return expr.name_hint if isinstance(expr, relay.Var) else None


def _any_values_do(expr: Expr) -> bool:
    """Whether an op may be timed on made-up values of this argument."""
    found = from_relay(expr.checked_type)
    return known(*found.shape) and found.dtype in ("float16", "float32", "float64")


def _random(expr: Expr) -> np.ndarray:
    found = from_relay(expr.checked_type)
    return np.random.default_rng(0).random(found.shape, "float32").astype(found.dtype)


def _values(
    mod: tvm.IRModule, exprs: Sequence[Expr], arrays: Arrays, target: Any
) -> dict[Any, Any]:
    """What `exprs` hold when main runs on `arrays`."""
    values = {each: each.data.numpy() for each in exprs if isinstance(each, relay.Constant)}
    values |= {each: arrays[each.name_hint] for each in exprs if isinstance(each, relay.Var)}
    if rest := list(dict.fromkeys(each for each in exprs if each not in values)):
        probe = tvm.IRModule.from_expr(relay.Function(mod["main"].params, relay.Tuple(rest)))
        values |= zip(rest, RelayModel(probe).build(target).start(arrays).outputs, strict=True)
    return values


def _kernel(call: Expr, values: Sequence[np.ndarray], count: int, target: Any) -> Kernel:
    op = registered_ops()[call.op.name]
    arguments = dict(zip(op.inputs, values, strict=True))
    variables = [relay.var(n, shape=v.shape, dtype=str(v.dtype)) for n, v in arguments.items()]
    alone = relay.Function(variables, relay.Call(call.op, variables, call.attrs))
    return Kernel(
        op.label,
        describe(values[0].shape, attrs.decode(op, call.attrs)),
        templates.task_name(op, kernel.backend_of(target)),
        count,
        RelayModel(tvm.IRModule.from_expr(alone)),
        arguments,
    )


def _start_graph(factory: Any, arrays: Arrays) -> Session:
    module = GraphModule(factory["default"](tvm.cpu()))
    module.run(**arrays)
    outputs = [module.get_output(index).numpy() for index in range(module.get_num_outputs())]
    return Session(outputs, timer(module.module, "run", tvm.cpu()))


def _start_vm(executable: Any, arrays: Arrays) -> Session:
    machine = VirtualMachine(executable, tvm.cpu())
    result = machine.run(*(arrays[name] for name in executable.get_function_params("main")))
    return Session(flattened(result), timer(machine.module, "invoke", tvm.cpu(), "main"))
