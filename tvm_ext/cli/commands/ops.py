"""``tvm-ext ops``."""

import argparse
import inspect

from relay_ops.op import registered_ops

from ...console import show, table

_LEGEND = "own: a schedule written for that target; default: the generic one"


def execute(options: argparse.Namespace) -> None:
    """List the ops that have kernels, those of other packages too."""
    ops, rows = [], []
    for name, op in sorted(registered_ops().items()):
        if op.implementation is not None:
            schedules = op.implementation.schedules.items()
            targets = {target: "own" if each else "default" for target, each in schedules}
            summary = (inspect.getdoc(op.rule) or "").partition("\n")[0].replace("`", "")
            ops.append({"op": name, "targets": targets, "summary": summary})
            rows.append([name, *targets.values(), summary])
    show(ops, f"{table([['op', *targets, ''], *rows])}\n\n{_LEGEND}", options.json)
