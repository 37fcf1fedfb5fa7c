"""Turn lowered device functions into CUDA source, on a TVM that was built without CUDA."""

import json

import tvm

from topi_ext.compat import with_exact_floats

from . import shims

__all__ = ["generate", "kernel_table"]

# TVM defines `htanh` for float16 and bfloat16. So does CUDA from 12.8 on, and the two collide.
_HTANH = "CUDA_UNSUPPORTED_HALF_MATH_UNARY(htanh, tanhf)"
_GUARDED_HTANH = f"#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1208\n{_HTANH}\n#endif"


def generate(mod: tvm.IRModule, target: tvm.target.Target) -> str:
    """Print the kernels of `mod`, in order of name so that equal modules give equal text."""
    shims.load(shims.NATIVE / "cuda_codegen.cc")
    names = sorted(mod.get_global_vars(), key=lambda name: name.name_hint)
    kernels = [mod[name].with_body(with_exact_floats(mod[name].body)) for name in names]
    source = tvm.get_global_func("tvm_ext.cuda.generate_source")(names, kernels)
    source = source.replace(_HTANH, _GUARDED_HTANH)
    postprocess = tvm.get_global_func("tvm_callback_cuda_postproc", allow_missing=True)
    return str(postprocess(source, target) if postprocess else source)


def kernel_table(mod: tvm.IRModule) -> str:
    """Describe how to launch each kernel of `mod`, as JSON for native/include/kernel_table.h."""
    table = {}
    for kernel in mod.functions.values():
        name = str(kernel.attrs["global_symbol"])
        table[name] = {
            "name": name,
            "arg_types": [str(param.dtype) for param in kernel.params],
            "launch_param_tags": list(map(str, kernel.attrs.get("tir.kernel_launch_params") or ())),
        }
    return json.dumps(table, sort_keys=True)
