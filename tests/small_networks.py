"""A small convolutional network and a small encoder, in float32 or float16."""

from tests.onnx_models import floats, parse

_TYPES = {"float32": "float", "float16": "float16"}


def _model(text, dtype, **shapes):
    weights = {name: (floats(*shape) / 4).astype(dtype) for name, shape in shapes.items()}
    return parse(text.replace("REAL", _TYPES[dtype]), **weights)


def convolutional(dtype):
    text = """g (REAL[b, 3, 16, 16] x) => (REAL[b, 10] y) {
        a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, stem, bias)
        r = Relu (a)
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
        d = Conv <group = 16, pads = [1, 1, 1, 1]> (p, apart)
        h = HardSwish (d)
        m = Conv <pads = [1, 1, 1, 1]> (h, mix)
        s = Add (m, p)
        g = GlobalAveragePool (s)
        f = Flatten (g)
        y = Gemm <transB = 1> (f, head) }"""
    layers = {"stem": (16, 3, 3, 3), "apart": (16, 1, 3, 3), "mix": (16, 16, 3, 3)}
    return _model(text, dtype, **layers, bias=(16,), head=(10, 16))


def encoder(dtype):
    """Its softmax is in float32, as Hugging Face's models have it."""
    text = """g (REAL[b, 24, 32] x) => (REAL[b, 24, 32] y)
        <int64[4] apart = {0, 0, 2, 16}, int64[3] rows = {0, 0, 32}> {
        n = LayerNormalization (x, gain)
        p = MatMul (n, into)
        heads = Reshape (p, apart)
        queries = Transpose <perm = [0, 2, 1, 3]> (heads)
        keys = Transpose <perm = [0, 2, 3, 1]> (heads)
        scores = MatMul (queries, keys)
        wide = Cast <to = 1> (scores)
        soft = Softmax (wide)
        shares = CastLike (soft, x)
        mixed = MatMul (shares, queries)
        turned = Transpose <perm = [0, 2, 1, 3]> (mixed)
        merged = Reshape (turned, rows)
        o = MatMul (merged, out)
        e = Gelu (o)
        y = Add (e, x) }"""
    return _model(text, dtype, gain=(32,), into=(32, 32), out=(32, 32))
