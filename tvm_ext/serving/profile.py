"""Where the time of a run goes, kernel by kernel."""

import collections
import html
import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from relay_ops.infer_shape import Type
from relay_ops.op import registered_ops

from .. import files
from ..console import listed, table
from . import work
from .backend import Call
from .manifest import KernelInfo, Manifest

_EXECUTOR = "(shapes and allocation)"
_HEADINGS = ("time (us)", "share", "rate", "ops", "method", "output", "layers")
#: A line of text names this many layers and ops at most.
_MOST_NAMES = 3


@dataclass(frozen=True)
class KernelTime:
    """One kernel, at one place in the model.

    Attributes
    ----------
    layers : The names of the model's layers that it computes.
    ops : The ops that were fused into it.
    method : What the plugin's schedule chose, "plugin" if it names no choice, or "stock".
    output : The type of its result.
    us, share : Its time, and that as a fraction of the whole.
    gflops, gbytes : Per second, the arithmetic of a product or else the bytes of its arguments.
    calls : How often it ran. More than once only under control flow.
    symbol : Its function in the library.
    note : Why a softmax between two products is not part of an attention.
    """

    layers: tuple[str, ...]
    ops: tuple[str, ...]
    method: str
    output: str
    us: float
    share: float
    gflops: float | None
    gbytes: float | None
    calls: int
    symbol: str
    note: str = ""


@dataclass(frozen=True, repr=False)
class Profile:
    """The kernels of one run, in order. It prints, and shows in a notebook, slowest first."""

    rows: list[KernelTime]

    @property
    def us(self) -> float:
        """The time of all rows."""
        return sum(row.us for row in self.rows)

    def save_trace(self, path: files.PathLike) -> None:
        """Write the rows, end to end, as a JSON trace that Perfetto and Chrome open."""
        events, start = [], 0.0
        for row in self.rows:
            name = next(iter(row.layers or row.ops))
            place = {"ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": row.us}
            events.append({"name": name, "cat": row.ops[0], **place, "args": asdict(row)})
            start += row.us
        with files.replacing(path) as temporary:
            temporary.write_text(json.dumps({"traceEvents": events}))

    def __repr__(self) -> str:
        return "\n".join(
            [table([_HEADINGS, *self._cells(_MOST_NAMES)], right=range(3)), *self._notes()]
        )

    def _notes(self) -> list[str]:
        return list(dict.fromkeys(f"{row.ops[0]}: {row.note}" for row in self.rows if row.note))

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            sides = ["right"] * 3 + ["left"] * 4
            return "".join(
                f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )

        rows = [line("th", _HEADINGS), *(line("td", cells) for cells in self._cells(None))]
        # The classes keep a notebook from reading the text between two dollar signs as TeX.
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        notes = "".join(f"<p>{html.escape(each)}</p>" for each in self._notes())
        return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>{notes}'

    def _cells(self, most: int | None) -> list[list[str]]:
        def cells(row: KernelTime) -> list[str]:
            rate = "" if row.gbytes is None else f"{row.gbytes:.1f} GB/s"
            rate = rate if row.gflops is None else f"{row.gflops:.1f} GFLOP/s"
            ops = listed(row.ops, most) + f" ({row.calls} calls)" * (row.calls > 1)
            times = f"{row.us:.1f}", f"{row.share:.1%}"
            return [*times, rate, ops, row.method, row.output, listed(row.layers, most)]

        slowest_first = sorted(self.rows, key=lambda row: -row.us)
        return [*map(cells, slowest_first), [f"{self.us:.1f}", "", "", "total", "", "", ""]]


def summarize(rounds: Sequence[Sequence[Call]], manifest: Manifest) -> Profile:
    """The profile of several runs on the same inputs."""
    calls = [
        same[0]._replace(us=statistics.median(each.us for each in same))
        for same in zip(*rounds, strict=False)
    ]
    total = sum(call.us for call in calls) or 1
    known = manifest.kernels
    places = _places([each for each in calls if _is_kernel(each, manifest)], manifest)
    rows = []
    for layers, group in places:
        symbol, us = group[0].symbol, sum(call.us for call in group)
        kernel = known.get(str(group[0].key)) or KernelInfo([symbol])
        types = [[Type(shape, dtype) for dtype, shape in call.arguments] for call in group]
        flops = sum(work.flops(kernel, each) or 0 for each in types)
        traffic = sum(work.traffic(kernel, each) for each in types)
        dtype, shape = group[0].arguments[-1]
        rows.append(
            KernelTime(
                layers=tuple(layers),
                ops=tuple(kernel.ops),
                method=_method(symbol, kernel, manifest),
                output=f"{dtype}{list(shape)}",
                us=us,
                share=us / total,
                gflops=flops / us / 1e3 if flops and us else None,
                gbytes=traffic / us / 1e3 if us and not flops else None,
                calls=len(group),
                symbol=symbol,
                note=kernel.note,
            )
        )
    if rest := sum(call.us for call in calls if not _is_kernel(call, manifest)):
        rows.append(KernelTime((), (_EXECUTOR,), "", "", rest, rest / total, None, None, 1, ""))
    return Profile(rows)


def _is_kernel(call: Call, manifest: Manifest) -> bool:
    """Relay's VM adds kernels of its own, which compute sizes."""
    complete = manifest.executor == "vm" and manifest.kernels
    return call.key in manifest.kernels if complete else call.key is not None


def _places(calls: Sequence[Call], manifest: Manifest) -> list[tuple[list[str], list[Call]]]:
    """The layers and the calls of each row.

    Equal layers share a kernel, whose nth call is then the nth of them. Under control flow the
    counts differ, and the calls of a kernel make one row.
    """
    counts = collections.Counter(call.key for call in calls)
    seen: collections.Counter[str | None] = collections.Counter()
    rows: dict[tuple[str | None, int], tuple[list[str], list[Call]]] = {}
    for call in calls:
        kernel, turn = manifest.kernels.get(str(call.key)), seen[call.key]
        sites = (kernel and kernel.layers) or [[]] * counts[call.key]
        if len(sites) == counts[call.key]:
            rows[call.key, turn] = sites[turn], [call]
        else:
            layers = list(dict.fromkeys(name for site in sites for name in site))
            rows.setdefault((call.key, 0), (layers, []))[1].append(call)
        seen[call.key] += 1
    return list(rows.values())


def _method(symbol: str, kernel: KernelInfo, manifest: Manifest) -> str:
    if methods := manifest.methods.get(symbol):
        return ", ".join(methods)
    if not registered_ops().keys().isdisjoint(kernel.ops):
        return "plugin"
    return "stock" if manifest.target else ""
