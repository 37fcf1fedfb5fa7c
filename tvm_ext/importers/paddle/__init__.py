"""Imports saved Paddle inference models, LoD included. Paddle itself is not needed."""

import os
import pathlib
from collections.abc import Mapping, Sequence

import tvm

from relay_ops.hosts.relay.optimize import simplify

from .. import lookups
from . import conversion, files
from .parameters import read_parameters

__all__ = ["from_paddle"]


def from_paddle(
    path: str | os.PathLike[str],
    shape_dict: Mapping[str, Sequence[int]] | None = None,
    *,
    params_path: str | os.PathLike[str] | None = None,
    return_lod: bool = False,
) -> tuple[tvm.IRModule, dict[str, tvm.nd.NDArray]]:
    """A Paddle model as a Relay module and its parameters.

    An input x with LoD becomes the inputs "x", "x.lod0", ..., as in `relay_ops.Ragged.feed`.

    Parameters
    ----------
    path : The .json or .pdmodel file, with or without its suffix, or a folder that holds just one.
    shape_dict : Fixed shapes for some inputs, by name. Other extents of -1 stay dynamic.
    params_path : The .pdiparams file; by default the one next to the model.
    return_lod : Follow each output that has LoD by its offsets, outermost first.
    """
    model = files.model_file(pathlib.Path(path))
    try:
        program = files.read_program(model)
        conversion.expect_supported(program)
        values = read_parameters(
            pathlib.Path(params_path or model.with_suffix(".pdiparams")), program.parameters
        )
        with lookups.remembering():
            mod = conversion.convert(program, shape_dict or {}, return_lod)
    except ValueError as error:
        raise ValueError(f"from_paddle: {error}") from error.__cause__
    used = {each.name_hint for each in mod["main"].params}
    params = {name: tvm.nd.array(value) for name, value in values.items() if name in used}
    return simplify(mod), params
