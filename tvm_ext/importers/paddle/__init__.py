"""Imports saved Paddle inference models, LoD included. Paddle itself is not needed."""

import os
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

from relay_ops.graph.rewriting import Graph

from ...installed import expect
from ..modules import as_relay
from . import conversion, files
from .parameters import read_parameters

__all__ = ["from_paddle"]


def from_paddle(
    path: str | os.PathLike[str],
    shape_dict: Mapping[str, Sequence[int]] | None = None,
    *,
    params_path: str | os.PathLike[str] | None = None,
    return_lod: bool = False,
) -> tuple[Any, dict[str, Any]]:
    """A Paddle model as a Relay module and its parameters.

    An input x with LoD becomes the inputs "x", "x.lod0", ..., as in `relay_ops.Ragged.feed`.

    Parameters
    ----------
    path : The .json or .pdmodel file, with or without its suffix, or a folder that holds just one.
    shape_dict : Fixed shapes for some inputs, by name. Other extents of -1 stay dynamic.
    params_path : The .pdiparams file; by default the one next to the model.
    return_lod : Follow each output that has LoD by its offsets, outermost first.
    """
    expect("Relay", "from_paddle")
    return as_relay(*graph_of(path, shape_dict or {}, params_path, return_lod, freeze=False))


def graph_of(
    path: str | os.PathLike[str],
    shapes: Mapping[str, Sequence[int]],
    params_path: str | os.PathLike[str] | None = None,
    return_lod: bool = False,
    freeze: bool = True,
) -> tuple[Graph, dict[str, Any]]:
    """The graph of a model, and the weights that are its last inputs."""
    model = files.model_file(pathlib.Path(path))
    try:
        program = files.read_program(model)
        conversion.expect_supported(program)
        values = read_parameters(
            pathlib.Path(params_path or model.with_suffix(".pdiparams")), program.parameters
        )
        graph = conversion.convert(program, shapes, return_lod, values if freeze else None)
    except ValueError as error:
        raise ValueError(f"from_paddle: {error}") from error.__cause__
    names = (each.attributes["name"] for each in graph.inputs)
    return graph, {name: values[name] for name in names if name in values}
