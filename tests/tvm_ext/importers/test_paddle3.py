"""Paddle 3's JSON, against what Paddle 3.3 computed: see tests/data/save_paddle3_models.py."""

import codecs
import json
import pathlib
import random
import shutil

import numpy as np
import pytest
import tvm

import tvm_ext
from tests.executors import on_vm
from tests.onnx_models import assert_same

DATA = pathlib.Path(__file__).parents[2] / "data"
SLOW = [
    pytest.param(name, marks=pytest.mark.slow) for name in ("recognizer", "resampling", "ordinary")
]


def array(spec):
    return np.array(spec["data"], spec["dtype"]).reshape(spec["shape"])


@pytest.mark.parametrize(
    "name", ["detector", pytest.param("classifier", marks=pytest.mark.slow), *SLOW]
)
def test_one_compiled_model_gives_paddles_values_for_each_size(name):
    run = on_vm(*tvm_ext.from_paddle(DATA / f"paddle3_{name}"))
    for case in json.loads((DATA / f"paddle3_{name}/cases.json").read_text()):
        got = run({spec["name"]: array(spec) for spec in case["inputs"]})
        assert_same(got, list(map(array, case["outputs"])))


@pytest.fixture
def model(tmp_path):
    """A copy of a model, to damage."""
    return shutil.copytree(DATA / "paddle3_classifier", tmp_path / "copy") / "inference.json"


def ops_of(document):
    return document["program"]["regions"][0]["blocks"][0]["ops"]


def test_by_file_prefix_or_folder_and_as_an_editor_saves_it(model):
    want = tvm_ext.from_paddle(model)[0]
    text = json.dumps(json.loads(model.read_text()), indent=2).replace("\n", "\r\n")
    model.write_bytes(codecs.BOM_UTF8 + text.encode())
    for path in (model, model.with_suffix(""), model.parent):
        tvm.ir.assert_structural_equal(tvm_ext.from_paddle(path)[0], want)


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ('"1.relu6"', '"1.sequence_pool"', NotImplementedError, r"pd_op.sequence_pool \(1\)$"),
        ('"N":"slope"', '"N":"tilt"', ValueError, "op hardsigmoid: the attribute tilt is not"),
        ('"0.t_f32"', '"0.t_bf16"', ValueError, "has dtype bfloat16"),
        ('"1.fetch"', '"1.assign"', ValueError, "op assign: the attribute col, name is not"),
        ('"base_code"', '"config"', ValueError, "is JSON, but not a Paddle model"),
        ('"blocks"', '"bricks"', ValueError, "is damaged"),
        ("]}]}]}}", "", ValueError, "is truncated, damaged or not a Paddle model"),
    ],
)
def test_the_cause_is_named(model, old, new, error, message):
    model.write_text(model.read_text().replace(old, new))
    with pytest.raises(error, match=f"from_paddle: .*{message}"):
        tvm_ext.from_paddle(model.parent)


def places_in(value):
    """Each (container, key) within a JSON value."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places_in(value[key])


@pytest.mark.parametrize(
    ("name", "count"),
    [("classifier", 25), *(pytest.param(*each.values, 150, marks=each.marks) for each in SLOW)],
)
def test_seeded_damage_gives_a_model_or_a_clear_error(tmp_path, name, count):
    file = shutil.copytree(DATA / f"paddle3_{name}", tmp_path / "copy") / "inference.json"
    text, refused = file.read_text(), 0
    for seed in range(count):
        rng, document = random.Random(seed), json.loads(text)
        op = rng.choice(ops_of(document))
        op.pop("OA")
        container, key = rng.choice(list(places_in(op)))
        container[key] = rng.choice([0, -1, 3, 2**40, 0.5, "", "x", None, [], {}])
        file.write_text(json.dumps(document))
        try:
            tvm_ext.from_paddle(file)
        except (ValueError, tvm.error.OpNotImplemented) as error:
            assert str(error).startswith("from_paddle: "), seed
            refused += 1
    assert refused > count / 4
