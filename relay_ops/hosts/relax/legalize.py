"""The pass that gives Relax's ops the plugin's kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

import tvm
from tvm import relax
from tvm.relax.expr_functor import PyExprMutator, mutator

from topi_ext.compat import Target
from topi_ext.conv.methods import Allowed

from ...graph.builder import building
from ...host import Expr
from ...rewrite import pipeline
from . import compound, kernel, shapes, translate
from .kernel import USE, Kernel, Use


def Legalize(
    target: Any = None, *, winograd: bool = True, precision: str = "float32"
) -> tvm.transform.Pass:
    """A pass that runs the plugin's pipeline, and lowers each of its ops for the target.

    Elementwise ops that follow join each kernel. Run it before ``tvm.compile``, or any pipeline
    that holds ``LegalizeOps``.

    Parameters
    ----------
    target : What ``tvm.target.Target`` accepts; by default the current target, or else ``llvm``.
        On a target that is neither llvm nor CUDA, stock ops are left as they are.
    winograd, precision : As for `tvm_ext.optimize`.
    """
    allowed = Allowed(winograd, precision)

    @tvm.transform.module_pass(opt_level=0, name="tvm_ext.Legalize")
    def legalize(mod: tvm.IRModule, _: tvm.transform.PassContext) -> tvm.IRModule:
        chosen = kernel.current_target() if target is None else tvm.target.Target(target)
        optimizer = _Optimizer(mod, chosen, allowed)
        mod = _mutated(mod, optimizer)
        result = _mutated(mod, _Legalizer(mod, chosen, optimizer.writer.uses))
        called = {
            symbol.name_hint
            for function in result.functions.values()
            if isinstance(function, relax.Function)
            for symbol in relax.analysis.all_global_vars(function)
        }
        for symbol, function in result.functions_items():
            ours = USE in function.attrs or shapes.EXTENT in function.attrs
            if ours and symbol.name_hint not in called:
                del result[symbol]
        return result

    return legalize


def optimize(
    mod: tvm.IRModule, target: Any, params: Mapping[str, Any] | None, allowed: Allowed
) -> tvm.IRModule:
    """See `tvm_ext.optimize`."""
    mod = relax.transform.BindParams("main", dict(params))(mod) if params else mod
    return Legalize(target, **vars(allowed))(mod)


def _mutated(mod: tvm.IRModule, mutator: PyExprMutator) -> tvm.IRModule:
    for symbol, function in mod.functions_items():
        if isinstance(function, relax.Function) and not _is_offloaded(function):
            mutator.builder_.update_func(symbol, mutator.visit_expr(function))
    return mutator.builder_.get()


def _is_offloaded(function: relax.Function) -> bool:
    return "Codegen" in function.attrs or "Composite" in function.attrs


@mutator
class _Optimizer(PyExprMutator):
    """Runs the pipeline on each block."""

    def __init__(self, mod: tvm.IRModule, target: Target, allowed: Allowed) -> None:
        super().__init__(mod)
        self.mod, self.target, self.allowed = mod, target, allowed
        self.writer = translate.Writer(self)

    def visit_dataflow_block_(self, block: relax.DataflowBlock) -> relax.BindingBlock:
        self.builder_._begin_dataflow_block()
        return self._finish(block)

    def visit_binding_block_(self, block: relax.BindingBlock) -> relax.BindingBlock:
        self.builder_._begin_binding_block()
        return self._finish(block)

    def _finish(self, block: relax.BindingBlock) -> relax.BindingBlock:
        with building():
            graph, kept = translate.read(self.mod, block)
            on_cpu, on_gpu = (pipeline.takes_layers(self.target, x) for x in ("llvm", "cuda"))
            if on_cpu or on_gpu:
                graph.rewrite([*compound.RULES, compound.activation] if on_cpu else compound.RULES)
            pipeline.optimize(graph, self.target, self.allowed)
            if on_cpu:
                graph.rewrite([compound.checked_lookup])
            self.writer.write(graph, kept)
        return self.builder_._end_block()


@mutator
class _Legalizer(PyExprMutator):
    """Emits each kernel in place of the last binding that it computes."""

    def __init__(self, mod: tvm.IRModule, target: Target, uses: Mapping[Expr, Use]) -> None:
        super().__init__(mod)
        self.mod, self.target, self.uses = mod, target, uses
        #: For each variable of the dataflow block, the bindings that read it, with their places.
        self.readers: dict[Expr, dict[int, Any]] = {}
        #: The variables that a kernel has absorbed. That of its last binding maps to the kernel.
        self.absorbed: dict[Expr, Kernel | None] = {}

    def visit_dataflow_block_(self, block: relax.DataflowBlock) -> relax.BindingBlock:
        outer, self.readers = self.readers, {}
        for place, binding in enumerate(block.bindings):
            for var in relax.analysis.free_vars(binding.value):
                self.readers.setdefault(var, {})[place] = binding
        result = super().visit_dataflow_block_(block)
        self.readers = outer
        return result

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        var, value = binding.var, binding.value
        if var in self.absorbed:
            if fused := self.absorbed.pop(var):
                self._bind(var, self._call(fused))
        elif use := self.uses.get(var) or Use.recorded(self.mod, value):
            self._lower(var, use)
        else:
            super().visit_var_binding_(binding)

    def _lower(self, var: Expr, use: Use) -> None:
        chain = self._epilogue(var, use) if isinstance(use.type, relax.TensorType) else []
        fused = Kernel(use, var)
        for binding in chain:
            fused.absorb(self.mod, binding, self.uses.get(binding.var))
            self.absorbed[binding.var] = fused if binding is chain[-1] else None
        if not chain:
            self._bind(var, self._call(fused))

    def _epilogue(self, result: Expr, use: Use) -> Sequence[Any]:
        """The longest run of elementwise ops on `result` of which only the last is read outside."""
        trial = Kernel(use, result)
        chain: list[Any] = []
        waiting: dict[int, Any] = {}
        length, last = 0, result
        while isinstance(last, relax.DataflowVar) and last in self.readers:
            waiting |= self.readers[last]
            binding = waiting.pop(min(waiting))
            ours = self.uses.get(binding.var)
            if binding.var in self.absorbed or not trial.absorb(self.mod, binding, ours):
                break
            chain.append(binding)
            length, last = length if waiting else len(chain), binding.var
        return chain[:length]

    def _call(self, fused: Kernel) -> Expr:
        function, arguments = fused.finish(self.target)
        arguments = list(map(self.visit_expr, arguments))
        return kernel.call(self.builder_, fused.use.op.name, function, arguments, fused.type)

    def _bind(self, var: Expr, value: Expr) -> None:
        builder = self.builder_
        leaves = builder.current_block_is_dataflow() and not isinstance(var, relax.DataflowVar)
        if isinstance(value, relax.Var) and not leaves:
            self.set_var_remap(var, value)
        else:
            emit = builder.emit_output if leaves else builder.emit
            self.set_var_remap(var, emit(value, var.name))
