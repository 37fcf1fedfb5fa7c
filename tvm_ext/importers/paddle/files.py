"""Finding a model's file, and telling its format."""

import codecs
import glob
import pathlib

from . import pir, program

_SUFFIXES = (".pdmodel", ".json")


def model_file(path: pathlib.Path) -> pathlib.Path:
    """The file that `path` is, holds or is the prefix of. The older format goes first."""
    if path.is_file():
        return path
    for suffix in _SUFFIXES:
        folder, stem = (path, "*") if path.is_dir() else (path.parent, glob.escape(path.name))
        named = sorted(folder.glob(stem + "".join(f"[{x}{x.upper()}]" for x in suffix)))
        found = [each for each in named if each.is_file() and _may_be_a_model(each)]
        if len(found) > 1:
            raise ValueError(f"from_paddle: {path} holds {len(found)} models; name one of them")
        if found:
            return found[0]
    raise FileNotFoundError(f"from_paddle: there is no model at {path}")


def read_program(path: pathlib.Path) -> program.Program:
    """The program in a file of either format, whatever its suffix."""
    head = _head(path)
    is_json = head.removeprefix(codecs.BOM_UTF8).startswith(b"{") or b'"base_code"' in head
    return (pir if is_json else program).read_program(path)


def _may_be_a_model(path: pathlib.Path) -> bool:
    """A published folder holds other JSON too."""
    if path.suffix.lower() != ".json":
        return True
    return path.with_suffix(".pdiparams").is_file() or b'"base_code"' in _head(path)


def _head(path: pathlib.Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)
