"""The manual's examples run, its links lead somewhere, and its reference is current."""

import re
import sys

import numpy as np
import onnx
import pytest
import tvm
from tvm import relay
from tvm.driver import tvmc

from scripts import onnx_reference, operator_reference
from tests.documents import FENCE, PAGES, ROOT, TUTORIALS, needs_relax, run_page
from tests.onnx_models import parse

WITH_EXAMPLES = [page for page in PAGES if "```python" in page.read_text()]


def prose(path):
    text = path.read_text()
    return (
        "\n".join(re.findall("^# .*", text, re.M)) if path.suffix == ".py" else FENCE.sub("", text)
    )


def anchors(page):
    """The names that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def broken_links(path):
    broken = []
    for link in re.findall(r"\]\(([^)\s:]+)\)", re.sub(r"`[^`\n]*`", "", prose(path))):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize(
    "page", [each for each in WITH_EXAMPLES if not needs_relax(each)], ids=lambda path: path.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


@pytest.mark.parametrize(
    "path", [*PAGES, *TUTORIALS, ROOT / "tutorials/README.md"], ids=lambda path: path.name
)
def test_links_lead_somewhere(path):
    assert broken_links(path) == []


@pytest.mark.parametrize("script", [operator_reference, onnx_reference], ids=["ops", "onnx"])
def test_the_reference_is_current(script):
    current = script.PAGE.read_text() == script.page()
    assert current, f"run: python {script.__file__}"


def test_the_tvmc_wrapper_compiles_with_the_plugin(tmp_path, monkeypatch):
    blocks = FENCE.finditer((ROOT / "docs/extending.md").read_text())
    [wrapper] = [block["code"] for block in blocks if block["language"] == "py"]
    pool = relay.nn.max_pool1d(relay.var("x", shape=(1, 1, 4)), 2, 2)
    (tmp_path / "model.relay").write_text(tvm.IRModule.from_expr(pool).astext())
    monkeypatch.chdir(tmp_path)
    command = "tvmc_ext.py compile model.relay --target llvm --input-shapes x:[1,1,4]"
    monkeypatch.setattr(sys, "argv", command.split())
    with pytest.raises(SystemExit, match=r"^0$"):
        exec(wrapper, {})

    x = np.float32([[[np.nan, 1, -np.inf, -np.inf]]])  # stock gets both windows wrong
    result = tvmc.run(tvmc.TVMCPackage("module.tar"), "cpu", inputs={"x": x})
    np.testing.assert_array_equal(result.get_output("output_0"), [[[np.nan, -np.inf]]])


def test_the_readme_compiles_and_calls_a_model(tmp_path, monkeypatch):
    blocks = FENCE.finditer((ROOT / "README.md").read_text())
    [example, own_build] = [block["code"] for block in blocks if block["language"] == "py"]
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("g (float[2] x) => (y) { y = Relu (x) }"), "model.onnx")
    exec(example, names := {"image": np.float32([-1, 2])})
    assert names["scores"].tolist() == [0, 2]
    mod, params = names["tvm_ext"].from_onnx(onnx.load("model.onnx"))
    exec(own_build, names := names | {"mod": mod, "params": params})
    assert "ext_activation" in names["library"].get_graph_json()


def test_a_wrong_page_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `title`\n[a](#a-title) [b](#other) [c](page.md) [d](gone.md)\n"
        "```python\nx = 0\n```\n```sh\nnot python at all\n```\n"
        "- In a list:\n  ```python\n  1 / x\n  ```\n"
    )
    assert broken_links(page) == ["#other", "gone.md"]
    with pytest.raises(ZeroDivisionError) as caught:
        run_page(page)
    assert caught.traceback[-1].lineno + 1 == 11
