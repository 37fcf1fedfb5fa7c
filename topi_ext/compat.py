"""Every difference between TVM 0.19 (Relay) and 0.27 (Relax) that a kernel can meet."""

import os
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import tvm
from tvm import te

HAS_RELAY = hasattr(te, "create_schedule")

if HAS_RELAY:
    from tvm import tir
    from tvm.arith import Analyzer
    from tvm.tir import Schedule
else:
    import tvm_ffi
    from tvm import tirx as tir
    from tvm.s_tir import Schedule
    from tvm.sym import Analyzer

#: False if TVM has loaded its runtime library alone. Then ops have types, but nothing is built.
HAS_COMPILER = not getattr(tvm, "_RUNTIME_ONLY", False)
LLVM_VERSION = tvm.target.codegen.llvm_version_major() if HAS_COMPILER else 0

__all__ = ["HAS_RELAY", "Analyzer", "Schedule", "tir"]

#: The general registers that a product's inner loop has to spare on x86. Once they run out, LLVM
#: moves all loads to the front and spills vectors; the addresses of 0.27 take one more.
FREE_REGISTERS = 9 if HAS_RELAY else 8

# TVM ships no type information; these names say what a value is.
Expr: TypeAlias = Any
Stmt: TypeAlias = Any
Buffer: TypeAlias = Any
Tensor: TypeAlias = Any
Target: TypeAlias = Any
PrimFunc: TypeAlias = Any

#: Puts a declaration in front of the statements that may use it.
Scope: TypeAlias = Callable[[Stmt], Stmt]


#: Marks a function whose loops and buffers are final.
_SPELLED_OUT = "tvm_ext.spelled_out"
#: These take most of the time to compile such a function, and do nothing that LLVM does not.
#: FlattenBuffer also reorders the terms of addresses, for which LLVM then spills a register tile.
_IDLE_PASSES = [
    f"{prefix}.{name}"
    for name in (
        "CompactBufferAllocation",
        "CommonSubexprElimTIR",
        "CommonSubexprElim",
        "RemoveNoOp",
        "FlattenBuffer",
    )
    for prefix in ("tir", "tirx", "s_tir")
]
#: The most numbers in the message of a `failure`.
MOST_NUMBERS = 12


def dtype_of(expr: Expr) -> str:
    """The type of an expression, lanes included."""
    return str(expr.dtype if HAS_RELAY else expr.ty)


def sequence(statements: Sequence[Stmt]) -> Stmt:
    """One statement that runs `statements` in order."""
    if len(statements) > 1:
        return tir.SeqStmt(list(statements))
    return statements[0] if statements else tir.Evaluate(0)


def declare(
    shape: Sequence[Expr], dtype: str, name: str, scope: str = "global", aligned: bool = True
) -> Buffer:
    """A dense buffer that is yet to be allocated or bound. If `aligned`, it starts a cache line."""
    options: dict[str, Any] = {} if HAS_RELAY else {"layout": None}
    if not aligned:
        options["data_alignment"] = max(tvm.DataType(dtype).bits // 8, 1)
    return tir.decl_buffer(tuple(shape), dtype, name, scope=scope, **options)


def allocate(size: Expr, dtype: str, name: str, scope: str) -> tuple[Buffer, Scope]:
    """A new one-dimensional buffer."""
    buffer = declare([size], dtype, name, scope)
    if HAS_RELAY:
        true = tir.const(1, "bool")
        return buffer, lambda body: tir.Allocate(buffer.data, dtype, buffer.shape, true, body)
    # 0.27 shrinks a buffer to the range that it sees accessed, and takes variables for constants
    # in that. It leaves alone one whose address is used.
    return buffer, lambda body: sequence([tir.AllocBuffer(buffer), tir.Evaluate(buffer.data), body])


def flatten(buffer: Buffer, size: Expr, dtype: str) -> tuple[Buffer, Scope]:
    """The memory of `buffer`, seen as `size` elements of `dtype` in a row."""
    if HAS_RELAY:
        return tir.decl_buffer((size,), dtype, buffer.name, data=buffer.data), lambda body: body
    flat = declare([size], dtype, buffer.name, aligned=buffer.data_alignment > 8)
    return flat, lambda body: sequence([tir.DeclBuffer(flat, data=buffer.data), body])


def string(text: str) -> Expr:
    """A string constant."""
    return (tir if HAS_RELAY else tvm.ir).StringImm(text)


def assertion(condition: Expr, message: str) -> Stmt:
    """Raise `message` from host code unless `condition` holds."""
    if HAS_RELAY:
        return tir.AssertStmt(condition, string(message), tir.Evaluate(0))
    return tir.AssertStmt(condition, string("ValueError"), [string(message)])


def failure(pieces: Sequence[str], numbers: Sequence[Expr]) -> Stmt:
    """As a failed `assertion`, whose message has int64 `numbers` between its `pieces`."""
    text = "%lld".join(each.replace("%", "%%") for each in pieces)
    size = len(text.encode()) + 20 * len(numbers) + 32
    words, scope = host_words(size // 4, "message")
    # An extern function has one signature in a module.
    given = [*numbers, *[tir.const(0, "int64")] * (MOST_NUMBERS - len(numbers))]
    length = tir.const(size // 4 * 4, "int32")
    text = f"Assert fail: 0, {text}" if HAS_RELAY else text
    calls = [tir.call_extern("int32", "snprintf", words.data, length, string(text), *given)]
    if HAS_RELAY:
        calls.append(tir.call_extern("int32", "TVMAPISetLastError", words.data))
    else:
        kind = string("ValueError")
        calls.append(tir.call_extern("int32", "TVMFFIErrorSetRaisedFromCStr", kind, words.data))
    return scope(sequence(list(map(tir.Evaluate, [*calls, tir.tvm_throw_last_error()]))))


def static_word() -> tuple[Buffer, Scope]:
    """An int32 that starts as 0 and lasts as long as its library is loaded."""
    buffer = declare([1], "int32", "static")
    memory = tir.call_intrin("handle", intrinsic_name("tvm_static_handle"))
    if HAS_RELAY:
        return buffer, lambda body: tir.LetStmt(buffer.data, memory, body)
    return buffer, lambda body: sequence([tir.DeclBuffer(buffer, data=memory), body])


def llvm_intrinsic(dtype: str, name: str, *args: Expr) -> Expr:
    """A call of an LLVM intrinsic that has no side effect."""
    count = [tir.const(len(args), "uint32")] if HAS_RELAY else []
    return tir.call_llvm_pure_intrin(dtype, name, *count, *args)


def llvm_effect(name: str, element: Expr) -> Stmt:
    """A call of an LLVM intrinsic that takes the address of the load `element`."""
    count = [tir.const(0, "uint32")] if HAS_RELAY else []
    return tir.Evaluate(tir.call_llvm_intrin("void", name, *count, tir.address_of(element)))


def unfolded_abs(value: Expr) -> Expr:
    """The magnitude of a float32, which TVM does not work out even for a constant."""
    return tir.call_intrin("float32", "tir.fabs" if HAS_RELAY else "tirx.fabs", value)


def prefetch(element: Expr, level: int = 1) -> Stmt:
    """Start loading the cache line that the load `element` would read, as far as cache `level`."""
    read, locality, data = (tir.const(flag, "int32") for flag in (0, 4 - level, 1))
    dtype, name = ("int32", "tir.prefetch") if HAS_RELAY else ("void", "tirx.prefetch")
    call = tir.call_intrin(dtype, name, tir.address_of(element), read, locality, data)
    return tir.Evaluate(call)


def prim_func(buffers: Sequence[Buffer], body: Stmt) -> PrimFunc:
    """A finished function over `buffers`, none of which alias."""
    own = {"tir.noalias": True} if HAS_RELAY else {"tirx.noalias": True, "s_tir": True}
    return tir.PrimFunc(list(buffers), body).with_attr(own | {_SPELLED_OUT: True})


def substitute(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """`expr` with its variables replaced."""
    if HAS_RELAY:
        return tir.stmt_functor.substitute(expr, dict(values))
    return tvm_ffi.structural_map(expr, (tir.Var, lambda var: values.get(var, var)))


def same_expression(a: Expr, b: Expr) -> bool:
    """Whether `a` and `b` are written alike."""
    equal = tir.analysis.expr_deep_equal if HAS_RELAY else tvm_ffi.structural_equal
    return a.same_as(b) or bool(equal(a, b))


def variables_in(expr: Expr) -> list[Expr]:
    """The free variables of `expr`."""
    return list(tir.analysis.undefined_vars(expr))


def replace_reads(expr: Expr, read: Callable[[Tensor, list[Expr]], Expr]) -> Expr:
    """`expr` with each read of a TE tensor replaced by `read(tensor, indices)`."""
    if HAS_RELAY:
        return tir.stmt_functor.ir_transform(
            tir.Evaluate(expr),
            None,
            lambda load: read(load.producer, list(load.indices)),
            ["tir.ProducerLoad"],
        ).value

    def visit(call: Expr) -> Expr:
        if getattr(call.op, "name", "") != "te.tensor_load":
            return call
        tensor, *indices = call.args
        return read(tensor, indices)

    return tvm_ffi.structural_map(expr, (tvm.ir.Call, visit))


def get_block(schedule: Schedule, name: str) -> Any:
    """The block called `name` in a TIR schedule."""
    return (schedule.get_block if HAS_RELAY else schedule.get_sblock)(name)


def target_option(target: Target, name: str) -> Any:
    """An option of `target`, such as ``mtriple``; None if it is not set."""
    return target.attrs[name] if name in target.attrs else None  # noqa: SIM401 (a Map has no get)


def mentions(expr: Expr, variables: Sequence[Expr]) -> bool:
    """Whether any of `variables` occurs in `expr`."""
    fresh = {variable: tir.Var("other", dtype_of(variable)) for variable in variables}
    return bool(fresh) and not substitute(expr, fresh).same_as(expr)


def loads_in(expr: Expr) -> list[Expr]:
    """The reads of memory in `expr`, also those within the index of another."""
    found: list[Expr] = []

    def visit(node: Any) -> None:
        if isinstance(node, tir.BufferLoad if HAS_RELAY else tvm.ir.TensorLoad):
            found.append(node)

    if HAS_RELAY:
        tir.stmt_functor.post_order_visit(expr, visit)
    else:
        tvm_ffi.structural_walk(expr, visit)
    return found


def barrier() -> Stmt:
    """Make the threads of a GPU block wait for each other's stores to shared memory."""
    if HAS_RELAY:
        return tir.Evaluate(tir.call_intrin("int32", "tir.tvm_storage_sync", "shared"))
    return tir.Evaluate(tir.op.tvm_storage_sync("shared"))


def with_exact_floats(body: Stmt) -> Stmt:
    """CUDA code with constants given as bits where the 7 digits that 0.19 prints are too few."""
    kinds = {
        "float32": ("f", "i", "int32", "__int_as_float"),
        "float64": ("d", "q", "int64", "__longlong_as_double"),
    }

    def exact(number: Expr) -> Expr | None:
        if number.dtype not in kinds:
            return None
        real, whole, dtype, cast = kinds[number.dtype]
        bits = struct.pack(real, number.value)
        if bits == struct.pack(real, float(f"{number.value:e}")):
            return None
        (pattern,) = struct.unpack(whole, bits)
        return tir.call_pure_extern(number.dtype, cast, tir.const(pattern, dtype))

    return tir.stmt_functor.ir_transform(body, None, exact, ["FloatImm"]) if HAS_RELAY else body


def workspace(size: Expr, dtype: str, name: str) -> tuple[Buffer, Scope]:
    """Device memory that is freed where its scope ends.

    TVM 0.19 widens the scope of `allocate` to the whole function, so a failed assertion leaks it.
    """
    if not HAS_RELAY:
        return allocate(size, dtype, name, "global")
    buffer, kind = declare([size], dtype, name), tvm.DataType(dtype)
    device_type, device_id = tir.Var("device_type", "int32"), tir.Var("device_id", "int32")
    length = (tir.const(kind.bits // 8, "int64") * size).astype("uint64")
    memory = tir.TVMBackendAllocWorkspace(device_type, device_id, length, kind.type_code, kind.bits)
    free = tir.Evaluate(tir.TVMBackendFreeWorkspace(device_type, device_id, buffer.data))
    nothing = _descriptor(tir.reinterpret("handle", tir.const(0, "uint64")), 0)

    def scope(body: Stmt) -> Stmt:
        body = sequence([_raise_if(tir.isnullptr(buffer.data)), body, free])
        body = tir.LetStmt(buffer.data, memory, body)
        for variable, field in ((device_id, 9), (device_type, 10)):  # TVMStructFieldKind
            value = _in_packed_call(tir.tvm_struct_get(nothing, 0, field, "int32"))
            body = tir.LetStmt(variable, value, body)
        return body

    return buffer, scope


def host_words(count: int, name: str) -> tuple[Buffer, Scope]:
    """`count` int32 on the stack of the host, in a function whose tensors are on a device."""
    kind = "arg_tcode" if HAS_RELAY else "shape"  # 0.27 has no kind of 32 bits
    buffer, memory = declare([count], "int32", name), tir.tvm_stack_alloca(kind, count)
    if HAS_RELAY:
        return buffer, lambda body: tir.LetStmt(buffer.data, memory, body)
    return buffer, lambda body: sequence([tir.DeclBuffer(buffer, data=memory), body])


def download(source: Buffer, words: Buffer, on_cuda: bool) -> Stmt:
    """Wait for the kernels so far, and fill `host_words` from `source`."""
    count = int(words.shape[0])
    tensor = _descriptor(source.data, count)
    arguments = tensor, words.data, tir.const(4 * count, "int64")
    if HAS_RELAY:
        copy = _checked_call("TVMArrayCopyToBytes", *arguments)
    else:
        copy = tir.Evaluate(tir.call_packed("runtime.TVMTensorCopyToBytes", *arguments))
    # The copy takes the default stream, which does not wait for any that TVM creates.
    return sequence([_finish_stream(tensor), copy]) if on_cuda else copy


def _finish_stream(tensor: Expr) -> Stmt:
    """Wait for the current CUDA stream, on the device of a `_descriptor`."""
    kind, number = (tir.tvm_struct_get(tensor, 0, field, "int32") for field in (10, 9))
    if HAS_RELAY:
        stream = tir.Var("stream", "handle")
        current = tir.Call("handle", "tir.tvm_call_packed", [string("runtime.get_cuda_stream")])
        return tir.LetStmt(stream, current, _checked_call("TVMSynchronize", kind, number, stream))
    # 0.27 wants a device, for which TIR has no type. So the arguments are packed here: each is a
    # TVMFFITypeIndex and a value, and a third is for the result.
    device = number.astype("int64") << 32 | kind
    stream = tir.call_extern("int64", "TVMFFIEnvGetStream", kind, number)
    device, stream = (
        tir.call_intrin("int64", "tirx.tvm_call_packed", "vm.builtin.copy", each)
        for each in (device, stream)
    )
    packed, words = declare([6], "int64", "packed"), (6, device, 1, stream, 0, 0)
    stores = [tir.BufferStore(packed, tir.Cast("int64", x), [at]) for at, x in enumerate(words)]
    call = tir.call_packed_lowered("runtime.Device_StreamSync", packed.data, 0, 2)
    room = tir.DeclBuffer(packed, data=tir.tvm_stack_alloca("shape", 6))
    return sequence([room, *stores, tir.Evaluate(call)])


def _checked_call(name: str, *arguments: Expr) -> Stmt:
    """A call of a function of 0.19's C interface."""
    return _raise_if(_in_packed_call(tir.call_extern("int32", name, *arguments)) != 0)


def _descriptor(data: Expr, count: int) -> Expr:
    """A DLTensor of `count` int32 at `data`, on the device that the function runs on."""
    zero = tir.const(0, "int32")
    return tir.tvm_stack_make_array(data, tir.tvm_stack_make_shape(count), zero, 1, zero, zero)


def _in_packed_call(value: Expr) -> Expr:
    """`value`, through an identity function: 0.19 builds a `_descriptor` only within a call."""
    return tir.call_packed("vm.builtin.copy", value)


def _raise_if(failed: Expr) -> Stmt:
    return tir.IfThenElse(failed, tir.Evaluate(tir.tvm_throw_last_error()), None)


def buffers_of(function: PrimFunc) -> list[Buffer]:
    """The buffers that are the parameters of `function`."""
    return [function.buffer_map[each] if HAS_RELAY else each for each in function.params]


def intrinsic_name(name: str) -> str:
    """The full name of one of TIR's ops."""
    return f"{'tir' if HAS_RELAY else 'tirx'}.{name}"


def define_intrinsic(
    name: str, on_llvm: Callable[[Expr], Expr], elsewhere: Callable[[Expr], Expr]
) -> None:
    """Add a pure function of one float, or of each lane, that is spelled out after all passes."""
    full, register = intrinsic_name(name), tvm.ir.register_op_attr
    if not HAS_COMPILER:
        return
    pure = tvm.ir.Op.get(full.replace(name, "exp")).get_attr("TCallEffectKind")
    register(full, "TCallEffectKind", pure)
    register(full, "TVectorizable", True)
    register(full, "TScriptPrinterName", name)
    for target, spell in (("llvm", on_llvm), ("default", elsewhere)):
        register(full, f"{target}.FLowerIntrinsic", lambda call, spell=spell: spell(call.args[0]))


def replace_calls(expr: Expr, replace: Callable[[str, Expr], Expr | None]) -> Expr:
    """`expr` with `replace(name, call)` in the place of each call of an intrinsic, unless None."""

    def visit(call: Expr) -> Expr:
        new = replace(getattr(call.op, "name", "").partition(".")[2], call)
        return call if new is None else new

    if HAS_RELAY:
        return tir.stmt_functor.ir_transform(tir.Evaluate(expr), None, visit, ["tir.Call"]).value
    return tvm_ffi.structural_map(expr, (tvm.ir.Call, visit))


def to_tensor(array: np.ndarray, device: Any = None) -> Any:
    """A copy of an array, as TVM's tensor; by default on the CPU."""
    array, device = np.asarray(array, order="C"), device or tvm.cpu()
    if not HAS_RELAY:
        return tvm.runtime.tensor(array, device)
    bits = array.view("uint16") if array.dtype.name == "bfloat16" else array
    return tvm.nd.empty(array.shape, array.dtype.name, device).copyfrom(bits)


def to_array(tensor: Any) -> np.ndarray:
    """The inverse of `to_tensor`. 0.19 gives bfloat16 as uint16."""
    return tensor.numpy().view(
        ml_dtypes.bfloat16 if tensor.dtype == "bfloat16" else str(tensor.dtype)
    )


def build(functions: Mapping[str, PrimFunc], target: Target) -> Any:
    """The runtime module of finished functions, by their symbols."""
    named = {name: each.with_attr("global_symbol", name) for name, each in functions.items()}
    outer = tvm.transform.PassContext.current()
    plain = target.kind.name == "llvm" and all(_SPELLED_OUT in x.attrs for x in named.values())
    disabled = [*outer.disabled_pass, *(_IDLE_PASSES if plain else ())]
    with tvm.transform.PassContext(outer.opt_level, None, disabled, None, dict(outer.config)):
        return (tvm.build if HAS_RELAY else tir.build)(tvm.IRModule(named), target=target)


def save(module: Any, path: os.PathLike[str]) -> None:
    """Write a module's host code, in the form that the suffix of `path` names."""
    (module.save if HAS_RELAY else module.write_to_file)(os.fspath(path))


def load(path: os.PathLike[str]) -> Any:
    """The module in a library. Left to itself, 0.27 would never unload that."""
    if HAS_RELAY:
        # `load_module` would follow a link, whose target may have no name.
        return tvm.get_global_func("runtime.ModuleLoadFromFile")(os.fspath(path), "so")
    return tvm_ffi.load_module(os.fspath(path), keep_module_alive=False)


def device_sources(module: Any) -> list[str]:
    """The source of the kernels that a module launches."""
    if HAS_RELAY:
        return [str(each.get_source()) for each in module.imported_modules]
    return [str(each.inspect_source()) for each in module.imports]


def thread_count() -> Expr:
    """How many threads will share a parallel loop."""
    return tir.call_packed("runtime.NumThreads")
