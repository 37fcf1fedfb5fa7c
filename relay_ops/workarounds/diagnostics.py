"""Relay prints a type error and raises another that says nothing, and AutoTVM advises to tune."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from tvm.ir import diagnostics


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Raise type errors where Relay would print them, and keep AutoTVM from advising to tune."""

    def render(context: Any) -> None:
        for each in context.diagnostics:
            if each.level <= diagnostics.DiagnosticLevel.ERROR:
                raise TypeError(str(each.message))

    logger = logging.getLogger("autotvm")
    with contextlib.ExitStack() as undo:
        undo.callback(logger.setLevel, logger.level)
        undo.callback(diagnostics.override_renderer, None)
        logger.setLevel(logging.ERROR)
        diagnostics.override_renderer(render)
        yield
