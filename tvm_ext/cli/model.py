"""The model that a command names, and the files that it reads and writes."""

import argparse
import pathlib
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from topi_ext.conv.methods import Allowed

from .. import files
from ..build import sources
from ..build.sources import Source
from ..serving import feeds, signature
from ..serving.signature import Spec
from . import network


def open_model(
    options: argparse.Namespace,
    writes: Sequence[pathlib.Path | None],
    reads: Sequence[pathlib.Path | None] = (),
) -> tuple[Source, list[Spec]]:
    """The model, and its inputs after ``--shape`` and ``--dim``.

    A file in `writes` must be none of the others, of `reads` or of the model's own.
    """
    if options.model is None:
        source = sources.from_onnx(network.built_in(options.built_in), "the built-in network")
    else:
        source = sources.open_source(options.model)
    for index, path in enumerate(writes):
        if path is not None:
            files.expect_writable(path, [*source.files, *reads, *writes[:index]])
    shapes, dimensions = dict(options.shape), dict(options.dim)
    signature.expect_inputs("--shape", shapes, source.inputs)
    signature.expect_dimensions("--dim", dimensions, source.inputs)
    return source, signature.fix(source.inputs, shapes, dimensions)


def log_summary(records: Any) -> dict[str, int] | None:
    """For a command's JSON: how many best records its ``--log`` has, and how many it applied."""
    return records and {"records": records.total, "applied": records.applied}


def allowed_by(options: argparse.Namespace) -> Allowed:
    """What ``--no-winograd`` and ``--precision`` say."""
    return Allowed(options.winograd, options.precision)


def read_inputs(path: pathlib.Path, inputs: Sequence[Spec]) -> dict[str, np.ndarray]:
    """The arrays of an .npz file, in the dtypes of `inputs`. Floats are rounded to theirs."""
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is truncated, or is not an .npz file")
    with np.load(path) as archive:
        arrays = dict(archive)
    signature.expect_inputs(str(path), arrays, inputs)
    given = [each for each in inputs if each.name in arrays]
    try:
        return {each.name: feeds.converted(each, arrays[each.name], True) for each in given}
    except TypeError as error:
        raise ValueError(f"{path}: {error}") from None
