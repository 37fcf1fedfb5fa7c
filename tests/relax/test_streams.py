"""The host's side of a data check on CUDA. A CPU stands in for the device."""

import numpy as np
import tvm
import tvm_ffi

from topi_ext import compat


def test_the_host_waits_for_the_current_stream_before_it_reads_a_verdict():
    flags, (words, scope) = compat.declare([2], "int32", "flags"), compat.host_words(2, "words")
    sound = compat.assertion(compat.tir.BufferLoad(words, [1]) > 6, "stale")
    body = scope(compat.sequence([compat.download(flags, words, on_cuda=True), sound]))
    function = compat.prim_func([flags], body).with_attr("global_symbol", "main")
    verdicts, waits = tvm.runtime.tensor(np.zeros(2, "int32")), []

    def wait(device, stream):
        waits.append((device, stream))
        verdicts.copyfrom(np.int32([0, 7]))

    stock = tvm.get_global_func(name := "runtime.Device_StreamSync")
    tvm.register_global_func(name, wait, override=True)
    try:
        with tvm_ffi.use_raw_stream(tvm.cpu(), 1234):
            tvm.compile(function, "llvm")(verdicts)
    finally:
        tvm.register_global_func(name, stock, override=True)
    assert waits == [(tvm.cpu(), 1234)]
