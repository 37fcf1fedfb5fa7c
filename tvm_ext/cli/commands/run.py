"""``tvm-ext run``: a model on this CPU, beside stock TVM and ONNX Runtime."""

import argparse
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relay_ops import kernel

from ... import cores, files, samples
from ...build.compiling import build, build_model, tuning_log
from ...build.interrupts import interruptible
from ...build.sources import Source
from ...console import Progress, shape_text, show, table
from ...serving import signature
from ...serving.signature import Spec
from ...toolchain import targets
from .. import baseline, peer, stock, uses
from ..baseline import Session
from ..model import allowed_by, log_summary, open_model, read_inputs
from ..uses import Use


@interruptible
def execute(options: argparse.Namespace) -> None:
    """Import, build, run and report."""
    cores.thread_count(options.threads)
    progress, target = Progress(options.quiet), targets.resolve(None)
    source, fixed = open_model(
        options, writes=[options.outputs, options.trace], reads=[options.inputs, options.log]
    )
    given = read_inputs(options.inputs, fixed) if options.inputs else {}
    fixed = samples.fix_batch(signature.fix(fixed, {name: a.shape for name, a in given.items()}))
    with tuning_log(options.log) as records:
        with progress.step(f"Importing {source.name}"):
            graph = source.convert(fixed)
        arrays = (
            samples.make_up(fixed, samples.declared_samples(graph, options.seed), options.seed)
            | given
        )
        if given and (others := sorted(set(arrays) - set(given))):
            progress.note(f"{options.inputs} lacks {', '.join(others)}: using random data")
        built = build_model(source, fixed, graph, target, allowed_by(options), progress)
        applied, summary = log_summary(records), [str(records)] * bool(records)
        with progress.step("Running"):
            ours = Session(built, list(arrays.values()), options.threads)
            profile = ours.model.profile(arrays, options.repeat)
        if options.outputs:
            _save(options.outputs, ours.outputs)
        if options.trace:
            profile.save_trace(options.trace)
        if options.stock:
            with progress.step("Comparing with stock TVM"):
                whole = baseline.with_stock(
                    ours, lambda: _by_stock(source, fixed), target, options.repeat
                )
            rows = _alone(uses.distinct(graph, ours.arrays, target), target, options, progress)
        else:
            whole, rows = baseline.without_stock(ours, options.repeat, "--no-stock was given"), []
    onnx = source.proto and (str(options.model or "") or source.proto.SerializeToString())
    result = {
        "model": source.name,
        "target": str(target),
        "executor": ours.model.executor,
        "threads": ours.model.threads,
        "inputs": {name: _summary(array) for name, array in arrays.items()},
        "outputs": {name: _summary(array) for name, array in _named(ours.outputs).items()},
        "ops": rows,
        **whole,
        "profile": list(map(dataclasses.asdict, profile.rows)),
        "onnxruntime": peer.with_onnx_runtime(ours, onnx, options.repeat) if onnx else None,
        "log": applied,
    }
    parts = [_heading(result), *summary, str(profile), _beside_stock(result), _verdicts(result)]
    show(result, "\n\n".join(parts), options.json)


def _by_stock(source: Source, fixed: Sequence[Spec]) -> Any:
    """The model as stock imports an ONNX one, or else op for op."""
    stock.expect_no_empty_tensor(graph := source.convert(fixed))
    if source.proto is None:
        return stock.in_stock_ops(graph)
    return stock.imported_by_stock(source.proto, {each.name: each.shape for each in fixed})


def _alone(
    listed: Sequence[Use], target: Any, options: argparse.Namespace, progress: Progress
) -> list[dict[str, Any]]:
    rows = []
    for number, use in enumerate(listed, 1):
        with progress.step(f"Timing {use.op.label} ({number} of {len(listed)})"):
            ours = Session(build(use.alone(), target), use.arguments, options.threads)
            name = f"{use.op.name}.{kernel.backend_of(target)}"
            facts = {
                "op": use.op.label,
                "detail": use.detail,
                "implementation": name,
                "count": use.count,
            }
            theirs = baseline.with_stock(
                ours, lambda: stock.in_stock_ops(use.alone()), target, options.repeat
            )
            rows.append(facts | theirs)
    return rows


def _named(outputs: Sequence[np.ndarray]) -> dict[str, Any]:
    return {f"output_{index}": array for index, array in enumerate(outputs)}


def _save(path: Any, outputs: Sequence[np.ndarray]) -> None:
    # Given a name, NumPy would append a suffix.
    with files.replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **_named(outputs))


def _summary(array: np.ndarray) -> dict[str, Any]:
    return {"shape": list(array.shape), "dtype": str(array.dtype)}


def _heading(result: Mapping[str, Any]) -> str:
    values = [
        [kind, name, f"{each['dtype']}{shape_text(each['shape'])}"]
        for kind in ("input", "output")
        for name, each in result[f"{kind}s"].items()
    ]
    threads = f"{result['threads']} thread{'s' if result['threads'] > 1 else ''}"
    return f"{result['model']} on {result['target']}, {threads}\n{table(values)}"


def _beside_stock(result: Mapping[str, Any]) -> str:
    def times(row: Mapping[str, Any]) -> list[str]:
        if row["stock_us"] is None:
            return [f"{row['us']:.1f}", "-", "-"]
        return [f"{row['us']:.1f}", f"{row['stock_us']:.1f}", f"{row['stock_us'] / row['us']:.2f}x"]

    rows = [
        ["op", "input", "implementation", "count", "time (us)", "stock (us)", "speedup"],
        *(
            [row["op"], row["detail"], row["implementation"], str(row["count"]), *times(row)]
            for row in result["ops"]
        ),
        ["whole model", "", "", "", *times(result)],
    ]
    return table(rows, right=range(3, 7))


def _verdicts(result: Mapping[str, Any]) -> str:
    def difference(name: str, found: Mapping[str, Any]) -> str:
        if found["note"]:
            return f"No comparison of results with {name}: {found['note']}"
        return f"Largest difference from {name}: {found['max_difference']:.3g}"

    lines, theirs = [difference("stock", result)], result["onnxruntime"]
    if theirs:
        lines.append(difference("ONNX Runtime", theirs))
    if theirs and theirs["us"]:
        lines.append(
            f"A call takes {theirs['call_us']:.1f} us, and {theirs['us']:.1f} us in ONNX Runtime: "
            f"{theirs['us'] / theirs['call_us']:.2f}x its speed"
        )
    return "\n".join(lines)
