"""Small decoders in the forms that exporters write, with seeded weights."""

import numpy as np
import onnx

from tests.onnx_models import floats, parse

WORDS, HEADS, KEY_HEADS, SIZE, PLACES = 96, 6, 2, 16, 400
WIDTH = HEADS * SIZE


def with_microsoft(proto):
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return proto


def blocks(outputs, depth, bits=4, size=32, seed=0):
    """The weights, scales and zero points of a MatMulNBits."""
    random, count = np.random.default_rng([seed, outputs, depth]), -(-depth // size)
    weight = random.integers(256, size=(outputs, count, size * bits // 8), dtype="uint8")
    scales = random.normal(0, depth**-0.5 * 2.0 ** (2 - bits), (outputs, count)).astype("float32")
    return (
        weight,
        scales,
        random.integers(256, size=(outputs, -(-count * bits // 8)), dtype="uint8"),
    )


def genai(level=0, window=-1, layers=2):
    """As ONNX Runtime GenAI's builder writes it: 4 bits, a tied embedding, GroupQueryAttention."""
    angles = np.arange(PLACES)[:, None] * 100.0 ** -np.linspace(0, 1, SIZE // 2)
    weights = {
        "cos": np.cos(angles, dtype="f"),
        "sin": np.sin(angles, dtype="f"),
        "g": floats(WIDTH),
    }

    def product(name, x, outputs):
        weights[f"{name}w"], weights[f"{name}s"], _ = blocks(outputs, WIDTH, seed=len(weights))
        form = f"K = {WIDTH}, N = {outputs}, bits = 4, block_size = 32, accuracy_level = {level}"
        return f"{name} = com.microsoft.MatMulNBits <{form}> ({x}, {name}w, {name}s)"

    lines = [
        "sums = ReduceSum <keepdims = 0> (attention_mask, one)  less = Sub (sums, one)",
        "lasts = Cast <to = 6> (less)  shape = Shape (attention_mask)  n = Gather (shape, unit)",
        "total = Cast <to = 6> (n)  table = Reshape (logitsw, flat)",
        "x0 = com.microsoft.GatherBlockQuantized <block_size = 32> (table, input_ids, logitss)",
    ]
    form = f"num_heads = {HEADS}, kv_num_heads = {KEY_HEADS}, local_window_size = {window}"
    for i in range(layers):
        cache = f'"past_key_values.{i}.key", "past_key_values.{i}.value"'
        lines += [
            f"n{i} = SimplifiedLayerNormalization (x{i}, g)",
            product(f"qkv{i}", f"n{i}", WIDTH + 2 * KEY_HEADS * SIZE),
            f'a{i}, "present.{i}.key", "present.{i}.value" =',
            f"com.microsoft.GroupQueryAttention <{form}, do_rotary = 1>",
            f'(qkv{i}, "", "", {cache}, lasts, total, cos, sin)',
            product(f"o{i}", f"a{i}", WIDTH),
            f"x{i + 1} = Add (x{i}, o{i})",
        ]
    lines.append(product("logits", f"x{layers}", WORDS))
    names = [f"{i}.{kind}" for i in range(layers) for kind in ("key", "value")]
    pasts = ", ".join(f'float[b,{KEY_HEADS},past,size] "past_key_values.{x}"' for x in names)
    presents = ", ".join(f'float[b,{KEY_HEADS},total,size] "present.{x}"' for x in names)
    text = f"""g (int64[b,n] input_ids, int64[b,total] attention_mask, {pasts})
    => (float[b,n,{WORDS}] logits, {presents})
    <int64[1] one = {{1}}, int64 unit = {{1}}, int64[2] flat = {{{WORDS}, -1}}>
    {{ {" ".join(lines)} }}"""
    return with_microsoft(parse(text, **weights))


def empty_past(model, batch, dtype="float32"):
    names = (each.name for each in model.inputs if each.name.startswith("past"))
    return dict.fromkeys(names, np.zeros((batch, KEY_HEADS, 0, SIZE), dtype))


def as_past(past, presents):
    return dict(zip(past, presents, strict=True))
