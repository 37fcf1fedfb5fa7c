"""The ``tvm-ext`` command. Nothing heavy is imported until the arguments have been read."""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from .. import environment
from ..console import printable
from ..errors import cause_of
from .parser import make_parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = make_parser().parse_args(argv)
    os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # or relay.build downloads tuning logs
    try:
        if options.command != "doctor":
            environment.require(None, f"tvm-ext {options.command}")
        command = importlib.import_module(f"{__name__}.commands.{options.command}")
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            command.execute(options)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if options.traceback:
            raise
        print(f"tvm-ext: error: {printable(cause_of(error))}", file=sys.stderr)
        return 1
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"tvm-ext: warning: {message}", file=sys.stderr)
