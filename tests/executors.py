"""Compile a Relay function once, and call it with named NumPy inputs."""

import tempfile

import tvm
from tvm import relay
from tvm.contrib import graph_executor
from tvm.runtime.executor import AotModule

HOST = f"llvm -mcpu={tvm.target.codegen.llvm_get_system_cpu()}"


def as_module(outputs):
    """The module that computes a list of expressions from their free variables."""
    body = relay.Tuple(list(outputs))
    return tvm.IRModule.from_expr(relay.Function(relay.analysis.free_vars(body), body))


def on_vm(mod, params=None, target="llvm"):
    """A function from a dict of inputs, which may hold unused ones, to the list of outputs."""
    with tvm.transform.PassContext(opt_level=3):
        executable = relay.vm.compile(mod, target, params=params)
    machine = tvm.runtime.vm.VirtualMachine(executable, tvm.cpu())

    def run(feeds):
        result = machine.run(*(feeds[name] for name in executable.get_function_params("main")))
        return [each.numpy() for each in ([result] if hasattr(result, "numpy") else result)]

    return run


def on_graph(mod, params=None, target="llvm"):
    """As `on_vm`, with the graph executor."""
    with tvm.transform.PassContext(opt_level=3):
        library = relay.build(mod, target, params=params)
    return _runner(graph_executor.GraphModule(library["default"](tvm.cpu())))


def on_aot(mod, params=None, target="llvm"):
    """As `on_vm`, with the ahead-of-time executor."""
    executor = relay.backend.Executor("aot")
    with tvm.transform.PassContext(opt_level=3), tempfile.TemporaryDirectory() as folder:
        relay.build(mod, target, params=params, executor=executor).export_library(f"{folder}/m.so")
        return _runner(AotModule(tvm.runtime.load_module(f"{folder}/m.so")["default"](tvm.cpu())))


def _runner(executor):
    def run(feeds):
        for name, value in feeds.items():
            if executor.get_input_index(name) >= 0:
                executor.set_input(name, value)
        executor.run()
        return [executor.get_output(i).numpy() for i in range(executor.get_num_outputs())]

    return run
