"""The cause of an error, without the stack traces and banners that TVM wraps it in."""

import errno
import itertools
import os
import re

_TRACE = re.compile(r"Traceback \(most recent call last\):\n(?:[ \t].*\n)*")
_BANNER = re.compile(r"-{20,}\n.*?-{20,}\n", re.DOTALL)
_KIND = re.compile(r"\b(?:TVM|Internal)Error: ")
_ASSERTION = "Assert fail: "
#: TVM follows a cause with as much as a whole module.
_MOST_LINES = 4


def cause_of(error: BaseException) -> str:
    """One line that says what went wrong."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if sentence := failed_check(error):
        return sentence
    text, traces = _TRACE.subn("", str(error))
    lines = list(filter(str.strip, _KIND.sub("", _BANNER.sub("", text)).splitlines()))
    if traces and len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = ["..."]
    words = " ".join(" ".join(lines).split())
    if isinstance(error, LookupError) or not words:
        return f"{type(error).__name__}: {words}".removesuffix(": ")
    return words


def expect_room(printed: str) -> None:
    """Raise the `OSError` of a full disk, if that is what a tool that has failed `printed`."""
    signs = {os.strerror(code): code for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)}
    for text, code in (signs | {"File size limit exceeded": errno.EFBIG}).items():
        if text in printed:
            raise OSError(code, f"{os.strerror(code)}, while writing a file of the build")


def failed_check(error: BaseException) -> str | None:
    """The message of a kernel's assertion. TVM 0.19 puts the condition and a comma before it."""
    _, found, rest = str(error).partition(_ASSERTION)
    if not found:
        return None
    line = rest.partition("\n")[0]
    depths = itertools.accumulate((each in "([{") - (each in ")]}") for each in line)
    ends = (at for at, depth in enumerate(depths) if depth == 0 and line[at] == ",")
    return line[next(ends, -1) + 1 :].strip()
