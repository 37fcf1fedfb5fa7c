"""The README's chart: ``python -m benchmarks.chart MODELS.json EXPORTS.json DECODER.json OUT.png``.

Each file is what ``--json`` of that benchmark wrote.
"""

import argparse
import json
import math
import pathlib
from typing import Any

from matplotlib.figure import Figure

_TITLES = ("Static networks", "Exports with dynamic axes", "SmolLM2-135M with 4-bit weights")
_ENGINES = {
    "plugin": ("tvm-ext", "tab:blue"),
    "openvino": ("OpenVINO", "tab:orange"),
    "onnxruntime": ("ONNX Runtime (for the decoder, its GenAI)", "silver"),
}
#: Its lead is so large that it would flatten all other bars.
_LEFT_OUT = "recommender"


def draw(panel: Any, rows: dict[str, Any]) -> None:
    """Each engine's speed as a multiple of ONNX Runtime's, with the plugin's build time."""
    engines = [each for each in _ENGINES if any(each in row["ms"] for row in rows.values())]
    height = 0.8 / len(engines)
    for at, name in enumerate(engines):
        speeds = [r["ms"]["onnxruntime"] / r["ms"].get(name, math.nan) for r in rows.values()]
        places = [row + height * (at + 0.5) - 0.4 for row in range(len(rows))]
        label, color = _ENGINES[name]
        bars = panel.barh(places, speeds, height, label=label, color=color)
        if name == "plugin":
            builds = (row["build"] for row in rows.values())
            texts = [f"{x:.2f}×, built in {s:.0f} s" for x, s in zip(speeds, builds, strict=True)]
            panel.bar_label(bars, texts, padding=3, fontsize=8)
    panel.set(yticks=range(len(rows)), yticklabels=list(rows), ylim=(len(rows) - 0.5, -0.5))
    panel.margins(x=0.42)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs=3, type=pathlib.Path)
    parser.add_argument("output", type=pathlib.Path)
    args = parser.parse_args()
    tables = [json.loads(each.read_text()) for each in args.figures]
    tables[0].pop(_LEFT_OUT, None)
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    ratios = [len(each) for each in tables[1:]]
    panels = figure.subplot_mosaic("ab;ac", height_ratios=ratios).values()
    for panel, title, rows in zip(panels, _TITLES, tables, strict=True):
        draw(panel, rows)
        panel.set_title(title, fontsize=10)
    figure.supxlabel("speed as a multiple of ONNX Runtime's, on one core", fontsize=10)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(args.output, dpi=90)


if __name__ == "__main__":
    main()
