"""``tvm-ext doctor``."""

import argparse
import dataclasses

from ... import doctor
from ...console import show, table


def execute(options: argparse.Namespace) -> None:
    """Print the findings. Most tools are optional, so a missing one is no failure."""
    findings = doctor.report()
    rows = [["ok" if each.ok else "missing", each.name, each.detail] for each in findings]
    show(list(map(dataclasses.asdict, findings)), table(rows), options.json)
