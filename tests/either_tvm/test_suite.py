"""The onnx package's node tests: a seeded sample, and with `-m slow` all on ordinary dtypes."""

import functools
import importlib
import pkgutil
import random
import warnings

import numpy as np
import onnx
import pytest
import tvm
from onnx.backend.test.case import node

import tvm_ext
from relay_ops.infer_shape import NUMBERS
from tests.onnx_models import DISPUTED, assert_same

SHARDS = 16
DTYPES = {"bool", *NUMBERS} - {"bfloat16"}
#: Their results are random, or those of training.
NOT_INFERENCE = ("training", "bernoulli", "random")
#: Ops whose small inputs are settings, whatever their dtype.
SETTINGS = ("Resize", "Upsample", "Range", "OneHot", "Pad")
#: The tests of which these are prefixes may be refused.
REFUSED = ("tfidf", "image_decoder", "dequantizepacked", "scatter_elements_mean", "scatternd_mean")


def is_ordinary(case):
    arrays = [each for side in case.data_sets[0] for each in side]
    typed = all(getattr(each, "dtype", np.dtype("O")).name in DTYPES for each in arrays)
    left_out = any(word in case.name for word in ("_expanded", DISPUTED, *NOT_INFERENCE))
    typed = typed and all(each.type.HasField("tensor_type") for each in case.model.graph.input)
    return typed and not left_out and not case.model.graph.node[0].domain


def check(case):
    """As in exported models, inputs that hold axes, sizes, scales or bounds are constants."""
    (inputs, outputs), model, feeds = case.data_sets[0], onnx.ModelProto(), {}
    model.CopyFrom(case.model)
    for at, (info, x) in enumerate(
        zip(list(model.graph.input), map(np.asarray, inputs), strict=True)
    ):
        op = model.graph.node[0].op_type
        if op == "MelWeightMatrix" or (
            at and x.ndim <= 1 and (x.dtype == "int64" or op in SETTINGS)
        ):
            model.graph.initializer.append(onnx.numpy_helper.from_array(x, info.name))
            model.graph.input.remove(info)
        else:
            feeds[info.name] = x
    try:
        compiled = tvm_ext.compile(model)
    except (ValueError, tvm.error.OpNotImplemented) as error:
        assert case.name.removeprefix("test_").startswith(REFUSED), error
        assert model.graph.node[0].op_type in str(error)
        return
    want = list(map(np.asarray, outputs))
    assert_same(compiled.run(feeds), want, case.rtol, max(case.atol, 1e-5))


def sample(count):
    """One test each of some ops. Importing an op's module generates its tests."""
    rng, modules = (
        random.Random(0),
        sorted(each.name for each in pkgutil.iter_modules(node.__path__)),
    )
    for name in rng.sample(modules, count):
        with warnings.catch_warnings(action="ignore"):
            importlib.import_module(f"{node.__name__}.{name}")
        own = [
            case
            for case in node._NodeTestCases
            if case.model.graph.node[0].op_type.lower() == name.replace("_", "")
            and is_ordinary(case)
        ]
        yield from rng.sample(own, min(len(own), 1))


@pytest.mark.parametrize("case", list(sample(120)), ids=lambda case: case.name)
def test_a_sample(case):
    check(case)


@functools.cache
def all_cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(filter(is_ordinary, node.collect_testcases()), key=lambda case: case.name)


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SHARDS))
def test_all(shard):
    assert len(all_cases()) > 1000
    failures = {}
    for case in all_cases()[shard::SHARDS]:
        try:
            check(case)
        except Exception as error:
            failures[case.name] = repr(error)[:300]
    assert failures == {}
