"""`tvm-ext generate`, and how it draws tokens."""

import json

import numpy as np
import onnx
import pytest

from tests import decoders
from tests.onnx_models import on_runtime
from tvm_ext.cli import main
from tvm_ext.generation import sampler


@pytest.fixture
def folder(tmp_path):
    onnx.save(decoders.genai(layers=1), tmp_path / "model.onnx")
    words = {f"w{number}": number for number in range(decoders.WORDS)}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}}
    tokenizer["model"] = {"type": "WordLevel", "vocab": words, "unk_token": "w0"}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast"}
    settings["chat_template"] = "w7 {{ messages[0].content }} w8"
    for name, content in {"tokenizer": tokenizer, "tokenizer_config": settings}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    return tmp_path


def greedy(folder, tokens, count):
    past = np.zeros((1, decoders.KEY_HEADS, 0, decoders.SIZE), "float32")
    for _ in range(count):
        feeds = {
            "input_ids": np.int64([tokens]),
            "attention_mask": np.ones((1, len(tokens)), "int64"),
        }
        feeds |= {f"past_key_values.0.{kind}": past for kind in ("key", "value")}
        tokens = [*tokens, int(on_runtime(folder / "model.onnx", feeds)[0][0, -1].argmax())]
    return tokens[-count:]


def test_it_streams_the_answer_to_a_chat_until_its_end(folder, capfd):
    wanted = greedy(folder, [7, 1, 2, 8], 6)
    assert main(["generate", str(folder), "w1 w2", "--max-tokens", "6"]) == 0
    printed = capfd.readouterr()
    assert printed.out.split() == [f"w{each}" for each in wanted] and "tokens/s" in printed.err
    wanted = greedy(folder, [1, 2], 6)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": wanted[-1:]}))
    assert main(["generate", str(folder), "w1 w2", "--raw", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["tokens"] == wanted[: wanted.index(wanted[-1])]


@pytest.mark.parametrize(("missing", "message"), [("model*", "--file"), ("tok*", "no tokenizer")])
def test_what_a_folder_lacks_is_named(folder, capfd, missing, message):
    for path in folder.glob(missing):
        path.unlink()
    assert main(["generate", str(folder), "w1"]) == 1
    assert message in capfd.readouterr().err


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({}, [0, 1, 0, 0]),
        ({"temperature": 1}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"temperature": 1, "top_k": 2}, [0, 4, 0, 3]),
        ({"temperature": 1, "top_p": 0.75}, [0, 4, 2, 3]),
    ],
)
def test_sampling(settings, shares):
    draw, logits = sampler(seed=0, **settings), np.log(np.float32([1, 4, 2, 3]))
    counts = np.bincount([draw(logits) for _ in range(4000)], minlength=4)
    np.testing.assert_allclose(counts / 4000, np.divide(shares, sum(shares)), atol=0.03)
