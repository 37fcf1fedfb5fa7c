"""One library from objects, weights and a host program.

The weights lie aligned among the library's constants, so the loader maps them and nothing copies
them. A function gives each by its number.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from relay_ops.graph.nodes import Node
from topi_ext.compat import HAS_RELAY, Target

from ..serving.memory import ALIGNMENT
from ..toolchain import cross

#: The name under which the VM asks for a weight. The graph executor has a name of its own.
WEIGHT_FUNCTION = "tvm_ext_weight"
_DL_TENSOR, _NULL, _POINTER = 7, 4, 3

_DATA = """
#ifdef __APPLE__
#define NAME(name) _##name
    .const
#else
#define NAME(name) name
    .section .note.GNU-stack, "", %progbits
    .section .rodata
#endif
    .globl NAME({blob}), NAME(tvm_ext_weights)
    .balign {alignment}
NAME({blob}): .incbin "{folder}/host.bin"
#if defined(__x86_64__) && !defined(__APPLE__)
    .section .lrodata, "al"  // after all else, which code reaches by offsets of 32 bits
#endif
    .balign {alignment}
NAME(tvm_ext_weights): .incbin "{folder}/weights.bin"
    .byte 0
"""

_TABLE = """
#include <stdint.h>
extern const char tvm_ext_weights[] __attribute__((visibility("hidden")));
typedef struct {
  const void* data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
} Tensor;
typedef union { int64_t number; const void* pointer; } Value;
typedef struct { int32_t type, padding; Value value; } Any;
static const Tensor tensors[%(count)d] = {
%(tensors)s
};
"""
_RELAY_FUNCTIONS = f"""
int {WEIGHT_FUNCTION}(Value* args, int* types, int count, Value* result, int* type) {{
  result->pointer = &tensors[args->number];
  *type = {_DL_TENSOR};
  return 0;
}}
int _lookup_linked_param(Value* args, int* types, int count, Value* result, int* type) {{
  int inside = args->number < sizeof tensors / sizeof *tensors;
  result->pointer = inside ? tensors[args->number].data : 0;
  *type = result->pointer ? {_POINTER} : {_NULL};
  return 0;
}}
"""
_RELAX_FUNCTIONS = f"""
int __tvm_ffi_{WEIGHT_FUNCTION}(void* self, Any* args, int count, Any* result) {{
  *result = (Any){{{_DL_TENSOR}, 0, {{.pointer = &tensors[args->value.number]}}}};
  return 0;
}}
"""


def stand_in() -> Any:
    """A module that stands for the library itself among the imports of a host program."""
    return tvm.get_global_func("runtime.CSourceModuleCreate")("", "c", [], [])


def write_weights(weights: Mapping[Node, int], folder: Path) -> None:
    """Write them one at a time, equal ones once, and the C that finds them."""
    starts: dict[bytes, int] = {}
    lines = []
    with (folder / "weights.bin").open("wb") as file:
        for node, number in weights.items():
            data = np.ascontiguousarray(node.read()).reshape(-1).view("uint8").data
            if (digest := hashlib.sha256(data).digest()) not in starts:
                file.write(bytes(-file.tell() % ALIGNMENT))
                starts[digest] = file.tell()
                file.write(data)
            lines.append(f"[{number}] = {_tensor(node, starts[digest])},")
    table = _TABLE % {"count": max(weights.values(), default=0) + 1, "tensors": "\n".join(lines)}
    (folder / "weights.c").write_text(table + (_RELAY_FUNCTIONS if HAS_RELAY else _RELAX_FUNCTIONS))


def _tensor(node: Node, start: int) -> str:
    kind, shape = tvm.DataType(node.dtype), node.shape
    strides = [int(np.prod(shape[axis + 1 :])) for axis in range(node.rank)]
    lists = (f"(const int64_t[]){{{', '.join(map(str, [*x, 0]))}}}" for x in (shape, strides))
    fields = f"{node.rank}, {int(kind.type_code)}, {kind.bits}, 1, {', '.join(lists)}"
    return f"{{tvm_ext_weights + {start}, 1, 0, {fields}}}"


def link(host: Any, objects: Sequence[Path], folder: Path, target: Target, output: Path) -> None:
    """Link the module `host`, on a `stand_in`, with `objects` and the weights in `folder`."""
    packer = "ModulePackImportsToNDArray" if HAS_RELAY else "ModulePackImportsToTensor"
    (folder / "host.bin").write_bytes(tvm.get_global_func(f"runtime.{packer}")(host).numpy().data)
    escaped = "".join(f"\\{byte:03o}" for byte in os.fsencode(folder))
    blob = "__tvm_dev_mblob" if HAS_RELAY else "__tvm_ffi__library_bin"
    (folder / "data.S").write_text(_DATA.format(blob=blob, alignment=ALIGNMENT, folder=escaped))
    sources: list[Any] = [
        *objects,
        folder / "data.S",
        "-x",
        "c",
        folder / "weights.c",
        "-x",
        "none",
    ]
    if "apple" not in (cross.triple_of(target) or tvm.target.codegen.llvm_get_system_triple()):
        sources.append("-Wl,--build-id=none")  # which takes longer than all else
    cross.link(sources, output, target)
