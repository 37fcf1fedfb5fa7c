"""The small graphs in tests/data/onnx_graphs, and their calls.

A line `# also: past=0 flag=1` adds a call with those extents, and those inputs filled so.
"""

import pathlib
import re

import numpy as np
import onnx.parser

from tests.onnx_models import assert_same, on_runtime

PATHS = sorted((pathlib.Path(__file__).parent / "data/onnx_graphs").glob("*.onnxtxt"))


def named(name):
    return next(path for path in PATHS if path.stem == name)


def feeds_of(model, **given):
    rng, feeds = np.random.default_rng(0), {}
    for info in model.graph.input:
        kind = info.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        shape = [given.get(x.dim_param, 5) if x.dim_param else x.dim_value for x in kind.shape.dim]
        whole = dtype.kind != "f"
        drawn = (
            rng.integers(2 if dtype.kind == "b" else 8, size=shape)
            if whole
            else rng.normal(size=shape)
        )
        feeds[info.name] = np.full(shape, given.get(info.name, drawn), dtype)
    return feeds


def check(path, build):
    """`build(model)` gives a function from feeds to outputs."""
    model = onnx.parser.parse_model(text := path.read_text())
    run = build(model)
    for line in ["", *re.findall(r"^# also: (.*)$", text, re.MULTILINE)]:
        feeds = feeds_of(model, **{k: int(v) for k, v in (x.split("=") for x in line.split())})
        want = on_runtime(model, feeds, optimized=False)
        tolerances = (1e-2, 1e-2) if any(x.dtype == "float16" for x in want) else (1e-3, 1e-4)
        assert_same(run(feeds), want, *tolerances)
