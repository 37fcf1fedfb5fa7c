"""The ops of decoders under `relay.build`, alone and inside `enabled()`."""

import contextlib

import numpy as np
import pytest
import tvm
from tvm import relay

import relay_ops
import tvm_ext
from tests import decoders
from tests.executors import HOST, as_module, on_graph
from tests.onnx_models import assert_same, floats, on_runtime
from tvm_ext.testing.decoder_samples import real_weights, round_blocks


@pytest.mark.parametrize("scope", [contextlib.nullcontext, tvm_ext.enabled])
def test_a_quantized_product_and_a_rotation(scope):
    weight, scales, _ = decoders.blocks(64, 96)
    weight, x, angles, places = (
        weight.reshape(64, -1),
        floats(2, 5, 96),
        floats(9, 16),
        np.arange(4, 9),
    )
    constants = list(map(relay.const, (weight, scales, np.cos(angles), np.sin(angles), places)))
    product = relay_ops.quantized_matmul(
        relay.var("x", shape=x.shape), *constants[:2], round_inputs=True
    )
    with scope():
        (got,) = on_graph(
            as_module([relay_ops.rotary(product, *constants[2:], heads=2)]), target=HOST
        )({"x": x})
    a, b = np.moveaxis(
        (round_blocks(x, 32) @ real_weights(weight, scales).T).reshape(2, 5, 2, 2, 16), 3, 0
    )
    turned = (a + 1j * b) * np.exp(1j * angles[places, None])
    np.testing.assert_allclose(
        got, np.stack([turned.real, turned.imag], 3).reshape(2, 5, 64), atol=2e-5
    )


def test_a_step_of_a_decoder():
    proto = decoders.genai(layers=1)
    feeds = {"input_ids": np.int64([[3, 9]]), "attention_mask": np.ones((1, 7), "int64")}
    feeds |= {f"past_key_values.0.{kind}": floats(1, 2, 5, 16) for kind in ("key", "value")}
    mod, _ = tvm_ext.from_onnx(proto, {name: each.shape for name, each in feeds.items()})
    with tvm_ext.enabled(), tvm.transform.PassContext(opt_level=3):
        run = on_graph(mod, target=HOST)
    assert_same(run(feeds), on_runtime(proto, feeds), atol=1e-4)
