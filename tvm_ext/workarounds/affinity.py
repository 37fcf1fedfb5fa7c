"""TVM's thread pool pins its caller, whose later builds and subprocesses then have fewer cores."""

import os


def install() -> None:
    """Leave the choice of cores to the system, unless the user has asked otherwise."""
    os.environ.setdefault("TVM_BIND_THREADS", "0")
