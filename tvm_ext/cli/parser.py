"""The command line's arguments."""

import argparse
import importlib.metadata
import pathlib


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, extents = text.rpartition("=")
    parts = extents.replace("x", ",").split(",") if extents else []
    if not name or not all(part.strip().isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not like input=1,3,224,224")
    return name, tuple(map(int, parts))


def _dim(text: str) -> tuple[str, int]:
    name, _, extent = text.rpartition("=")
    if not name or not extent.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not like batch=4")
    return name, int(extent)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        type=pathlib.Path,
        help="an ONNX or Paddle model (default: a built-in network)",
    )
    parser.add_argument(
        "--built-in",
        choices=("small", "resnet18"),
        default="small",
        help="the network to take if no model is given (default: small)",
    )
    for flag, kind, form, text in (
        ("--shape", _shape, "INPUT=1,3,224,224", "fix the shape of an input"),
        ("--dim", _dim, "NAME=4", "fix a named dynamic dimension, in all inputs"),
    ):
        parser.add_argument(flag, type=kind, action="append", default=[], metavar=form, help=text)
    parser.add_argument(
        "--no-winograd", dest="winograd", action="store_false", help="convolve directly"
    )
    parser.add_argument(
        "--precision",
        choices=("float32", "bfloat16"),
        default="float32",
        help="bfloat16 lets products and convolutions round their operands",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def _add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        help="a TVM target, such as 'llvm -mtriple=aarch64-linux-gnu' or 'cuda -arch=sm_90' "
        "(default: native, which is this CPU)",
    )


def make_parser() -> argparse.ArgumentParser:
    """The parser of all commands."""
    parser = argparse.ArgumentParser(
        prog="tvm-ext", description="Compile models with TVM, and run them fast without tuning."
    )
    parser.add_argument(
        "--version", action="version", version=importlib.metadata.version("tvm-ext")
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        added.add_argument("--json", action="store_true", help="print the result as JSON")
        added.add_argument("--traceback", action="store_true", help="show where an error arose")
        return added

    run = command("run", "profile a model on this CPU, beside stock TVM and ONNX Runtime")
    _add_model(run)
    run.add_argument("--seed", type=int, default=0, help="for the inputs that are not given")
    run.add_argument("-o", "--outputs", type=pathlib.Path, metavar="OUT.npz", help="save outputs")
    run.add_argument("--repeat", type=_positive, default=5, help="timing rounds (default: 5)")
    run.add_argument(
        "--trace", type=pathlib.Path, metavar="TRACE.json", help="save the profile for Perfetto"
    )
    run.add_argument(
        "--no-stock",
        dest="stock",
        action="store_false",
        help="build the model once, and nothing to compare with stock TVM",
    )

    build = command("build", "compile a model to a library that loads without the plugin")
    _add_model(build)
    _add_target(build)
    build.add_argument(
        "-o", "--output", type=pathlib.Path, metavar="LIB.so", help="default: MODEL.so, here"
    )
    build.add_argument(
        "--dump",
        type=pathlib.Path,
        metavar="DIR",
        help="write the graph after each step, and each kernel's TIR and assembly",
    )
    for each in (run, build):
        each.add_argument("--log", type=pathlib.Path, help="apply a log from 'tvm-ext tune'")

    tune = command("tune", "search for the fastest method, tile and fusion of a model's layers")
    _add_model(tune)
    _add_target(tune)
    tune.add_argument("--log", type=pathlib.Path, required=True, help="where the records go")
    tune.add_argument(
        "--budget", type=_positive, default=60, metavar="SECONDS", help="in all (default: 60)"
    )
    tune.add_argument("--trials", type=_positive, help="the most for each layer or task")
    tune.add_argument("--all-tasks", action="store_true", help="tune stock's ops too")
    tune.add_argument("--tracker", metavar="HOST:PORT:KEY", help="measure on an RPC device")
    tune.add_argument(
        "--plot", type=pathlib.Path, metavar="PLOT.png", help="draw time against trials"
    )
    for each in (run, tune):
        each.add_argument(
            "--inputs", type=pathlib.Path, metavar="IN.npz", help="the inputs, by name"
        )

    generate = command("generate", "write text with an exported language model")
    generate.add_argument("folder", type=pathlib.Path, help="it holds the model and its tokenizer")
    generate.add_argument("prompt")
    generate.add_argument("--file", help="the model within the folder (default: model.onnx)")
    generate.add_argument(
        "--raw", action="store_true", help="continue the text, with no chat template"
    )
    generate.add_argument("--max-tokens", type=_positive, default=256, help="(default: 256)")
    generate.add_argument(
        "--temperature", type=float, default=0, help="to sample (default: 0, greedy)"
    )
    generate.add_argument("--top-k", type=_positive, default=0, help="sample among so many")
    generate.add_argument("--top-p", type=float, default=1, help="sample within this probability")
    generate.add_argument("--seed", type=int, help="for sampling")
    for each in (run, tune, generate):
        each.add_argument(
            "--threads", type=_positive, help="default: TVM_NUM_THREADS, or else one for each core"
        )

    command("ops", "list the ops and the targets that they have schedules for")
    command("doctor", "check TVM, the toolchains and the optional packages")
    return parser
