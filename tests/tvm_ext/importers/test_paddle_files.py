"""from_paddle on files that are missing, foreign, truncated or damaged."""

import pathlib
import pickle
import random
import shutil
import tracemalloc

import pytest
import tvm

import tvm_ext
from tvm_ext.importers.paddle import schema

DATA = pathlib.Path(__file__).parents[2] / "data"


@pytest.fixture
def model(tmp_path):
    """A copy of a model, to damage."""
    return shutil.copytree(DATA / "paddle_textcnn", tmp_path / "copy") / "model.pdmodel"


def test_the_ways_to_name_the_files(model):
    want = tvm_ext.from_paddle(str(model))[0]
    moved = model.with_suffix(".pdiparams").rename(model.with_name("weights"))
    for path in (model.parent, model.with_suffix("")):
        tvm.ir.assert_structural_equal(tvm_ext.from_paddle(path, params_path=moved)[0], want)
    with pytest.raises(FileNotFoundError, match=r"parameters file .*model\.pdiparams is missing"):
        tvm_ext.from_paddle(model)
    with pytest.raises(FileNotFoundError, match="there is no model at"):
        tvm_ext.from_paddle(model.with_name("other.pdmodel"))
    shutil.copy(model, model.with_name("other.pdmodel"))
    with pytest.raises(ValueError, match="holds 2 models"):
        tvm_ext.from_paddle(model.parent)


def test_all_unsupported_ops_come_in_one_message(model):
    program = schema.ProgramMessage.FromString(model.read_bytes())
    renamed = {b"tanh": b"lstm", b"sequence_pool": b"crf_decoding"}
    for operation in program.blocks[0].operations:
        operation.kind = renamed.get(operation.kind, operation.kind)
    program.blocks.add().operations.add(kind=b"in_a_loop")
    model.write_bytes(program.SerializeToString())
    listed = r"crf_decoding \(2\), in_a_loop \(1\), lstm \(1\)$"
    with pytest.raises(tvm.error.OpNotImplemented, match=listed):
        tvm_ext.from_paddle(model)


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        (".pdmodel", lambda _: b"", "is empty"),
        (".pdmodel", lambda raw: raw[:1000], "is truncated: it has 1000 bytes of at least"),
        (".pdmodel", lambda _: b"\x08\x09\x12\x07pytorch", "seems an ONNX model"),
        (".pdmodel", lambda _: b"PK\x03\x04", "seems a zip archive"),
        (".pdmodel", lambda _: pickle.dumps({"w": 1}), "seems a pickle"),
        (".pdmodel", lambda _: b'{"base_code": {}}', "is damaged: it lacks the structure"),
        (".pdmodel", lambda _: bytes(64), "seems a parameters file"),
        (".pdmodel", lambda _: b"hello", "is not a Paddle model$"),
        (".pdmodel", lambda _: b"\n\x02\xff\xff", "truncated, damaged or not a Paddle model"),
        (".pdmodel", lambda _: b"\n\x00", "has no outputs"),
        (".pdiparams", lambda _: b"", "is truncated: it ends within embedding_0.w_0"),
        (".pdiparams", lambda raw: raw[:-1], "is truncated: it ends within sequence_conv_0.w_0"),
        (".pdiparams", lambda raw: raw + b"more", "for another model: 4 bytes are left over"),
        (".pdiparams", lambda _: pickle.dumps({"w": 1}), "not a Paddle parameters file"),
        (
            ".pdiparams",
            lambda _: (DATA / "paddle_ranking" / "model.pdiparams").read_bytes(),
            r"for another model: .* which is float32\[50, 16\]",
        ),
    ],
)
def test_the_cause_is_named(model, suffix, change, message):
    file = model.with_suffix(suffix)
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(ValueError, match=f"from_paddle: .*{message}"):
        tvm_ext.from_paddle(model)


def truncate(raw, rng):
    return raw[: rng.randrange(len(raw))]


def overwrite(raw, rng):
    at, junk = rng.randrange(len(raw)), rng.choice([rng.randbytes(1), b"\0", b"\xff" * 4])
    return raw[:at] + junk + raw[at + len(junk) :]


def rewire(raw, rng):
    """A file that still parses, with a wrong number, name or list somewhere."""
    program = schema.ProgramMessage.FromString(raw)
    block, number = program.blocks[0], rng.choice([0, 1, -1, -2, 3, 7, 2**31 - 1, -(2**31)])
    operation, variable = rng.choice(block.operations), rng.choice(block.variables)
    numbers = [variable.type.ragged.tensor.shape, *(a.int32s for a in operation.attributes)]
    chosen = rng.choice([each for each in numbers if each] or [[0]])
    match rng.randrange(6):
        case 0:
            chosen[rng.randrange(len(chosen))] = number
        case 1:
            chosen.append(number) if rng.random() < 0.5 else chosen.pop()
        case 2:
            for attribute in operation.attributes:
                attribute.int32 = attribute.int64 = attribute.float = number
        case 3:
            rng.choice(operation.inputs or operation.outputs).variables[:] = [variable.name]
        case 4:
            operation.kind = rng.choice(block.operations).kind
        case 5:
            variable.type.ragged.levels = variable.type.ragged.tensor.dtype = number
    return program.SerializeToString()


@pytest.mark.parametrize(
    ("name", "suffix", "damage", "count"),
    [
        ("textcnn", ".pdmodel", truncate, 200),
        ("textcnn", ".pdiparams", truncate, 100),
        ("textcnn", ".pdmodel", overwrite, 60),
        ("image", ".pdiparams", overwrite, 8),
        *((name, ".pdmodel", rewire, 10) for name in ("ranking", "image", "sequences")),
        ("ordinary", ".pdmodel", rewire, 25),
    ],
)
def test_seeded_damage_gives_a_model_or_a_clear_error(tmp_path, name, suffix, damage, count):
    file = shutil.copytree(DATA / f"paddle_{name}", tmp_path / "copy") / f"model{suffix}"
    raw, refused = file.read_bytes(), 0
    for seed in range(count):
        file.write_bytes(damage(raw, random.Random(seed)))
        try:
            tvm_ext.from_paddle(file.parent)
        except (ValueError, tvm.error.OpNotImplemented) as error:
            assert str(error).startswith("from_paddle: "), seed
            assert error.__cause__ is None, f"seed {seed} got past our checks and into Relay's"
            refused += 1
    assert refused > (0.9 * count if damage is truncate else 0)


def test_sizes_in_a_file_allocate_nothing(model):
    """The program and the parameters file both claim a table of 4 GB."""
    program = schema.ProgramMessage.FromString(model.read_bytes())
    (table,) = (each for each in program.blocks[0].variables if each.name == b"embedding_0.w_0")
    table.type.ragged.tensor.shape[0] = 2**26
    header = table.type.ragged.tensor.SerializeToString()
    model.write_bytes(program.SerializeToString())
    model.with_suffix(".pdiparams").write_bytes(
        bytes(16) + len(header).to_bytes(4, "little") + header
    )
    load = tvm_ext.from_paddle
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="is truncated"):
            load(model)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
