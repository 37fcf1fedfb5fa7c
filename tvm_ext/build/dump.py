"""What ``tvm-ext build --dump`` writes: the graph after each step, and each kernel."""

import itertools
from collections.abc import Iterable
from pathlib import Path

from relay_ops.graph import printing
from relay_ops.graph.rewriting import Graph
from topi_ext import compat
from topi_ext.compat import Target

from .kernels import Kernel


class Dump:
    """Writes into `folder`, if there is one."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._numbers = folder, itertools.count()

    def graph(self, step: str, graph: Graph) -> None:
        """The graph as a step has left it. It is verified too, so a fault shows at its step."""
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
            path = self._folder / f"{next(self._numbers):02}_{step}.txt"
            with graph.scope():
                path.write_text(printing.text_of(graph), "utf-8")
                printing.verify(graph)

    def kernels(self, kernels: Iterable[Kernel], target: Target) -> None:
        """Each kernel's TIR, and its assembly; for a GPU, its source."""
        for kernel in kernels if self._folder else ():
            path, function = Path(self._folder or "", "kernels", kernel.symbol), kernel.function()
            path.parent.mkdir(exist_ok=True)
            path.with_suffix(".tir").write_text(function.script(), "utf-8")
            module = compat.build({kernel.symbol: function}, kernel.target_for(target))
            compat.save(module, path.with_suffix(".s"))
            for source in compat.device_sources(module):
                path.with_suffix(".cu").write_text(source, "utf-8")
