"""What a library says about itself.

It is a zip archive at the end of the file, which the dynamic loader ignores and which can be read
before any of the library's code runs.
"""

import dataclasses
import json
import zipfile
import zlib
from dataclasses import dataclass, field
from typing import IO, Any

from .signature import Spec

_ENTRY = "tvm_ext/manifest.json"
#: It changes only if earlier releases would misread a library. They ignore fields that are new.
_FORMAT = 2


@dataclass
class Product:
    """The op in a kernel whose arithmetic can be counted."""

    op: str
    #: Pairs of a name and the `repr` of a value.
    attributes: Any
    #: Which of the kernel's arguments its inputs are.
    arguments: list[int]


@dataclass
class KernelInfo:
    """What a profile says about a kernel."""

    ops: list[str]
    #: For each place that calls it, in running order: the model's layers that it computes there.
    layers: list[list[str]] = field(default_factory=list)
    product: Product | None = None
    #: What a user may want to know, such as why it was not fused.
    note: str = ""


@dataclass
class Step:
    """The VM's function "step": it takes the other inputs and a state, and gives the next first."""

    #: For each tensor of the state: the name of its input and the axis that has room, or None.
    held: list[list[Any]]
    fresh_outputs: list[bool]


@dataclass
class Manifest:
    """`executor` is "graph", "vm" or "relax_vm", and `device` a kind such as "cpu" or "cuda"."""

    executor: str
    inputs: list[Spec]
    outputs: list[Spec]
    device: str = "cpu"
    target: str | None = None
    instruction_sets: list[str] = field(default_factory=list)
    #: By the name under which the executor's profiler reports them.
    kernels: dict[str, KernelInfo] = field(default_factory=dict)
    #: The methods that the schedules chose, by symbol.
    methods: dict[str, list[str]] = field(default_factory=dict)
    #: The IR of the TVM that it is for. Format 1 tells that by its executor.
    ir: str = ""
    #: By input, what each named axis must agree with: those of the same text. By default its name.
    ties: dict[str, list[Any]] = field(default_factory=dict)
    #: How many records of a tuning log the build used; None without a log.
    applied_records: int | None = None
    #: The thread pool's own library, in Base64.
    pool: str | None = field(default=None, repr=False)
    #: For each output, whether a run writes it to new memory, to which nothing else refers. If this
    #: is told, the program also rounds the sizes that it asks of the VM's pool.
    fresh_outputs: list[bool] = field(default_factory=list)
    #: Whether its kernels read an input at any multiple of the size of an element.
    any_alignment: bool = False
    #: By each input that is a state: its output, and the shape that it starts with. An axis of that
    #: is a number, or the name and axis of an input.
    state: dict[str, list[Any]] = field(default_factory=dict)
    step: Step | None = None
    precision: str = "float32"

    def append_to(self, file: IO[bytes]) -> None:
        """Add it to a library."""
        text = json.dumps({"format": _FORMAT} | dataclasses.asdict(self), default=str)
        with zipfile.ZipFile(file, "a") as archive:
            # An entry without a date keeps equal builds equal.
            archive.writestr(zipfile.ZipInfo(_ENTRY), text, zipfile.ZIP_DEFLATED)


def read(file: IO[bytes]) -> Manifest | None:
    """The manifest of a library; None if it has none that can be read."""
    try:
        with zipfile.ZipFile(file) as archive:
            stored = json.loads(archive.read(_ENTRY))
    except (KeyError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error):
        return None
    if stored["format"] > _FORMAT:
        raise ValueError("a later release of tvm-ext wrote it")
    found = _made(Manifest, stored)
    found.ir = found.ir or ("Relax" if found.executor == "relax_vm" else "Relay")
    found.step = found.step and _made(Step, found.step)
    found.inputs = [_made(Spec, each) for each in stored["inputs"]]
    found.outputs = [_made(Spec, each) for each in stored["outputs"]]
    found.kernels = {name: _made(KernelInfo, each) for name, each in stored["kernels"].items()}
    for kernel in found.kernels.values():
        kernel.product = kernel.product and _made(Product, kernel.product)
    return found


def _made(kind: Any, stored: Any) -> Any:
    names = (each.name for each in dataclasses.fields(kind))
    return kind(**{name: stored[name] for name in names if name in stored})
