"""Paddle 3 models through `compile`, against what Paddle computed."""

import json
import pathlib

import numpy as np
import pytest

import tvm_ext
from tests.onnx_models import assert_same

DATA = pathlib.Path(__file__).parents[1] / "data"
FOLDERS = [*sorted(DATA.glob("paddle3_rules/*")), DATA / "paddle3_recognizer"]


def array(stored):
    return np.array(stored["data"], stored["dtype"]).reshape(stored["shape"])


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_model(folder):
    model = tvm_ext.compile(folder)
    for case in json.loads((folder / "cases.json").read_text()):
        got = model.run({each["name"]: array(each) for each in case["inputs"]})
        assert_same(got, list(map(array, case["outputs"])), 1e-3, 1e-4)
