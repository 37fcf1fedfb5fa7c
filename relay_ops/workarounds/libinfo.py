"""Relay asks `tvm.support.libinfo` for the width of an index at every extent, and that is slow."""

import functools

import tvm.support


def install() -> None:
    """Remember its answer, in the whole process."""
    tvm.support.libinfo = functools.cache(tvm.support.libinfo)
