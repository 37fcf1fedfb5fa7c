"""from_paddle against what Paddle 2.6.2 computed: see tests/data/save_paddle_models.py."""

import json
import pathlib

import numpy as np
import pytest
from tvm import relay

import tvm_ext
from tests.executors import on_graph, on_vm
from tvm_ext.importers.modules import as_relay
from tvm_ext.importers.paddle import conversion
from tvm_ext.importers.paddle.program import Operation, Program, Variable

DATA = pathlib.Path(__file__).parents[2] / "data"
DTYPE_CODES = {"int64": 3, "float32": 5}


def array(spec):
    return np.array(spec["data"], spec["dtype"]).reshape(spec["shape"])


def feeds_of(specs):
    feeds = {}
    for spec in specs:
        feeds[spec["name"]] = array(spec)
        feeds |= {f"{spec['name']}.lod{i}": np.array(level) for i, level in enumerate(spec["lod"])}
    return feeds


def assert_outputs(got, specs):
    """`got` holds each output, followed by its offsets."""
    got = iter(got)
    for spec in specs:
        values, want = next(got), array(spec)
        assert (values.dtype, values.shape) == (want.dtype, want.shape), spec["name"]
        np.testing.assert_allclose(values, want, 1e-4, 1e-5, err_msg=spec["name"])
        assert [next(got).tolist() for _ in spec["lod"]] == spec["lod"], spec["name"]
    assert not list(got)


def cases_of(model):
    return json.loads((DATA / f"paddle_{model}" / "cases.json").read_text())


SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("ranking", "sequences", "ordinary")]


@pytest.mark.parametrize("model", ["textcnn", pytest.param("image", marks=pytest.mark.slow), *SLOW])
def test_one_compiled_model_gives_paddles_values_and_lod_for_each_batch(model):
    run = on_vm(*tvm_ext.from_paddle(DATA / f"paddle_{model}" / "model.pdmodel", return_lod=True))
    for case in cases_of(model):
        assert_outputs(run(feeds_of(case["inputs"])), case["outputs"])


def test_fixed_shapes_run_on_the_graph_executor():
    case = cases_of("textcnn")[0]
    feeds = feeds_of(case["inputs"])
    shapes = {name: value.shape for name, value in feeds.items()}
    mod, params = tvm_ext.from_paddle(DATA / "paddle_textcnn", shapes)
    assert [each.name_hint for each in mod["main"].params] == [*feeds, *params]
    assert_outputs(on_graph(mod, params)(feeds), [spec | {"lod": []} for spec in case["outputs"]])


def operation_of(case):
    """The op that Paddle's Python API emits for a case."""
    kind, given = case["op"], case["attrs"]
    inputs, outputs = ([spec["name"] for spec in case[side]] for side in ("inputs", "outputs"))
    attributes = dict(given)
    if kind in ("sequence_pool", "sequence_first_step", "sequence_last_step"):
        attributes["pooltype"] = given.get("pool_type", kind.split("_")[1]).upper()
        kind = "sequence_pool"
    elif kind == "split":
        parts = given["num_or_sections"]
        attributes |= (
            {"num": parts, "sections": []} if isinstance(parts, int) else {"sections": parts}
        )
    elif kind in ("sequence_pad", "sequence_mask"):
        attributes["padded_length"] = attributes["maxlen"] = given["maxlen"] or -1
        attributes["out_dtype"] = DTYPE_CODES.get(given.get("dtype"))
    slots = {
        "slice": ["Input"],
        "sequence_conv": ["X", "Filter"],
        "sequence_pad": ["X", "PadValue"],
        "sequence_slice": ["X", "Offset", "Length"],
        "sequence_unpad": ["X", "Length"],
    }.get(kind, ["X", "Y"])
    reads = {slot: [name] for slot, name in zip(slots, inputs, strict=False)}
    writes = {"Y" if kind in ("sequence_reverse", "sequence_mask") else "Out": outputs}
    if kind == "sequence_pad":
        writes = {"Out": outputs[:1], "Length": outputs[1:]}
    return Operation(kind, {"X": inputs} if "concat" in kind else reads, writes, attributes)


def test_the_lod_cases_hold_in_values_and_lod():
    cases = json.loads((DATA / "paddle_lod_cases.json").read_text())
    assert len(cases) == 50
    for case in cases:
        for side in ("inputs", "outputs"):
            for index, spec in enumerate(case[side]):
                spec["name"] = f"{case['name']}.{side}{index}"
    inputs, outputs = ([s for case in cases for s in case[side]] for side in ("inputs", "outputs"))
    variables = {
        spec["name"]: Variable(
            spec["name"], spec["shape"], DTYPE_CODES[spec["dtype"]], len(spec["lod"])
        )
        for spec in inputs
    }
    program = Program(
        variables, list(map(operation_of, cases)), list(variables), [s["name"] for s in outputs]
    )
    feeds = feeds_of(inputs)
    mod = in_relay(program, {name: each.shape for name, each in feeds.items()}, return_lod=True)
    assert_outputs(on_vm(mod)(feeds), outputs)


def in_relay(*arguments, **options):
    return as_relay(conversion.convert(*arguments, **options), {})[0]


def convert(kind, inputs, outputs="Out", **attributes):
    """One op on x, with LoD, and the dense d, ids and image."""
    declared = [
        ("x", [-1, 4], 5, 1),
        ("d", [3, 5], 5),
        ("ids", [3], 3),
        ("image", [1, 2, -1, 5], 5),
    ]
    variables = {each[0]: Variable(*each) for each in declared}
    slots = {slot: names.split() for slot, names in inputs.items()}
    operation = Operation(kind, slots, {outputs: ["y"]}, attributes)
    return in_relay(Program(variables, [operation], list(variables), ["y"]), {}, True)


@pytest.mark.parametrize(("shape", "results"), [([-1, 2, 2], relay.Tuple), ([-1, 2], relay.Call)])
def test_a_reshape_that_changes_the_rows_drops_the_lod_which_paddle_leaves_stale(shape, results):
    assert isinstance(convert("reshape2", {"X": "x"}, shape=shape)["main"].body, results)


POOL = {"ksize": [2, 2], "strides": [1, 1], "paddings": [0, 0]}


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "message"),
    [
        ("sequence_pool", {"X": "d"}, {}, "input X has no LoD"),
        ("sequence_pool", {"X": "x"}, {"pooltype": "MODE"}, "attribute pooltype is 'MODE', none"),
        ("sequence_reshape", {"X": "x"}, {}, "attribute new_dim is missing"),
        ("sequence_conv", {"X": "x"}, {"paddingTrainable": True}, "trainable padding"),
        ("relu", {"X": "nothing"}, {}, "nothing is no input"),
        ("clip", {"X": "x", "Min": "d"}, {"min": 0.0, "max": 1.0}, r"inputs \['Min'\] are not"),
        ("softmax", {"X": "x"}, {"axis": 2}, r"axis 2 is outside shape \(\?, 4\)"),
        ("softmax", {"X": "x"}, {"axis": None}, "attribute axis must be a constant int"),
        ("tanh", {"X": "ids"}, {}, "input X must hold floats, not int64"),
        ("elementwise_add", {"X": "x", "Y": "d"}, {}, r"\(\?, 4\) and \(3, 5\) do not broadcast"),
        ("elementwise_add", {"X": "d", "Y": "ids"}, {"axis": 0}, "mix the dtypes"),
        ("mul", {"X": "x", "Y": "d"}, {}, r"contracted extents \(4\) and \(3\) differ"),
        ("concat", {"X": "x d"}, {}, "apart from axis 0"),
        ("reshape2", {"X": "d"}, {"shape": [-1, 4]}, r"\(3, 5\) cannot become \(-1, 4\)"),
        ("transpose2", {"X": "d"}, {"axis": [0, 0]}, "no order of 2 axes"),
        ("pool2d", {"X": "image"}, POOL | {"strides": [0, 1]}, "strides .* must be positive"),
        ("pool2d", {"X": "image"}, POOL | {"ksize": [1, 9]}, "kernel 9 does not fit axis W"),
    ],
)
def test_a_bad_op_is_named_with_its_cause(kind, inputs, attributes, message):
    with pytest.raises(ValueError, match=rf"op {kind} for \['y'\]: .*{message}"):
        convert(kind, inputs, **attributes)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"word": [3]}, r"names \['word'\], but the inputs are \['words', 'words.lod0'\]"),
        ({"words": [3, 1]}, r"shape of words, \(3, 1\) and \(\?\) differ"),
    ],
)
def test_bad_fixed_shapes(shapes, message):
    with pytest.raises(ValueError, match=message):
        tvm_ext.from_paddle(DATA / "paddle_textcnn" / "model", shapes)


def test_ops_of_older_and_optimized_models():
    """Paddle 2.6 saves none of these, so NumPy is the reference."""
    rng = np.random.default_rng(0)
    x, w, b = (rng.normal(size=shape).astype("float32") for shape in [(3, 2, 4), (4, 5), (5,)])
    feeds = {"x": x, "w": w, "b": b, "ids": np.array([[3], [1]]), "row": b[:2]}
    table = [
        (
            "fc",
            {"Input": "x", "W": "w", "Bias": "b"},
            {"in_num_col_dims": 2, "activation_type": "relu"},
            np.maximum(x @ w + b, 0),
        ),
        ("matmul", {"X": "w", "Y": "w"}, {"transpose_X": True, "alpha": 0.5}, w.T @ w / 2),
        ("lookup_table", {"W": "w", "Ids": "ids"}, {"padding_idx": 1}, [w[3], np.zeros(5)]),
        ("elementwise_sub", {"X": "row", "Y": "x"}, {"axis": 1}, b[:2, None] - x),
    ]
    variables = {k: Variable(k, v.shape, DTYPE_CODES[str(v.dtype)]) for k, v in feeds.items()}
    operations = [
        Operation(
            kind, {slot: [name] for slot, name in inputs.items()}, {"Out": [kind]}, attributes
        )
        for kind, inputs, attributes, _ in table
    ]
    mod = in_relay(
        Program(variables, operations, list(feeds), [row[0] for row in table]), {}, False
    )
    for got, (kind, *_, want) in zip(on_graph(mod)(feeds), table, strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6, err_msg=kind)


HALVES = np.float16([[300, -400], [np.nan, 1]])


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "wanted"),
    [
        ("p_norm", "X", {"porder": 2.0}, [500, np.nan]),
        ("p_norm", "X", {"porder": np.inf}, [400, np.nan]),
        ("equal", "X Y", {}, ~np.isnan(HALVES)),
        ("not_equal", "X Y", {}, np.isnan(HALVES)),
        (
            "fill_constant",
            "",
            {"shape": [1], "dtype": 3, "str_value": str(-(2**53) - 1)},
            [-(2**53) - 1],
        ),
    ],
)
def test_hard_values(kind, inputs, attributes, wanted):
    operation = Operation(
        kind, {slot: ["x"] for slot in inputs.split()}, {"Out": ["y"]}, attributes
    )
    mod = in_relay(Program({"x": Variable("x", [2, 2], 4)}, [operation], ["x"], ["y"]), {}, False)
    np.testing.assert_array_equal(tvm_ext.compile(mod)(HALVES), wanted)
