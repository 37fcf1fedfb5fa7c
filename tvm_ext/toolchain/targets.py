"""Reading a target as users write it, and telling whether this CPU can run its code."""

import difflib
import functools
import json
import platform
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tvm
from tvm.target import Target, codegen

from ..installed import installed_ir

__all__ = ["instruction_sets", "missing_here", "resolve"]

#: The features that LLVM uses in a kernel. A CPU's name also implies many that it never does, such
#: as protection keys, and virtual machines often hide those.
_USED = re.compile(
    r"s?sse.*|avx.*|amx.*|fma4?|f16c|bmi2?|lzcnt|popcnt|movbe|gfni|xop|tbm|egpr|ndd"
    r"|neon|dotprod|fullfp16|i8mm|bf16|sve2?"
)
#: Linux's names for features. LLVM does not ask an AArch64 CPU, and TVM's runtime has no LLVM.
_LINUX_FLAGS = {
    "aarch64": {"dotprod": "asimddp", "fullfp16": "asimdhp"}
    | {name: name for name in ("i8mm", "bf16", "sve", "sve2")},
    "x86_64": {"avxvnni": "avx_vnni"}
    | {name: name for name in ("avx", "avx2", "bmi2", "f16c", "fma", "fma4", "gfni", "xop")}
    | {f"avx512{name}": f"avx512{name}" for name in ("f", "bw", "dq", "vl", "vbmi")}
    | {f"avx512{name}": f"avx512_{name}" for name in ("bf16", "fp16", "vbmi2", "vnni")},
}
_LISTS = ("keys", "libs", "mattr")


def resolve(target: Any) -> Target:
    """A TVM target. None, "native" and ``-mcpu=native`` mean this CPU.

    An unknown ``-mcpu`` is refused, where TVM would log a line and build for the oldest CPU.
    """
    if target is None or (isinstance(target, str) and target == "native"):
        target = {"kind": "llvm", "mcpu": "native"}
    config = _config(target) if isinstance(target, str) else target
    if isinstance(config, Mapping) and config.get("kind") == "llvm":
        if config.get("mcpu") == "native":
            target = config = _native(config)
        _expect_known(config.get("mcpu"), config.get("mtriple"))
    # TVM 0.27 no longer reads ``llvm -mcpu=...``; 0.19 knows more of that form than `_config`.
    found = Target(target if installed_ir() == "Relay" else config)
    host = found.host or found
    _expect_known(host.kind.name == "llvm" and host.attrs.get("mcpu"), host.attrs.get("mtriple"))
    return found


def _config(text: str) -> Any:
    """The options in ``kind -key=value ...`` or in JSON. A bare kind or a tag stays as it is."""
    if text.lstrip().startswith("{"):
        return json.loads(text)
    kind, *options = shlex.split(re.sub(r"(?<=\s)(-[\w-]+)\s+(?=[^-\s])", r"\1=", text)) or [""]
    config: dict[str, Any] = {"kind": kind}
    for option in options:
        key, _, value = option.lstrip("-").partition("=")
        number = int(value) if value.isdecimal() else value or True
        config[key] = value.split(",") if key in _LISTS else number
    return config if options else text


def _native(config: Mapping[str, Any]) -> dict[str, Any]:
    """This CPU by its name, less what the name implies and a hypervisor has taken away."""
    name = str(codegen.llvm_get_system_cpu())  # it may be an alias, which TVM does not take
    named = {**config, "mcpu": name if name in _cpus(None) else "generic"}
    hidden = missing_here(instruction_sets(Target({"kind": "llvm", "mcpu": named["mcpu"]})))
    if hidden:
        named["mattr"] = [*(f"-{each}" for each in hidden), *config.get("mattr", ())]
    return named


def _cpus(triple: Any) -> list[str]:
    target = Target({"kind": "llvm", "mtriple": str(triple or codegen.llvm_get_system_triple())})
    return list(map(str, codegen.llvm_get_cpu_archlist(target)))


def _expect_known(cpu: Any, triple: Any) -> None:
    if cpu and str(cpu) not in _cpus(triple):
        alike = difflib.get_close_matches(str(cpu), _cpus(triple), 1)
        hint = f"; did you mean {alike[0]}?" if alike else ""
        triple = triple or codegen.llvm_get_system_triple()
        raise ValueError(f"LLVM knows no -mcpu={cpu} for {triple}{hint}")


def instruction_sets(target: Target) -> list[str]:
    """The extensions that the host code of `target` may use, by LLVM's names."""
    host = target.host or target
    features = codegen.llvm_get_cpu_features(host) if host.kind.name == "llvm" else ()
    return sorted(filter(_USED.fullmatch, map(str, features)))


def missing_here(wanted: Iterable[str]) -> list[str]:
    """Those of the extensions that this CPU is known to lack."""
    present = _host_features()
    return [each for each in wanted if not present.get(each, True)]


@functools.cache
def _host_features() -> dict[str, bool]:
    ask = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures", allow_missing=True)
    found = {str(name): bool(int(value)) for name, value in (ask().items() if ask else ())}
    names = _LINUX_FLAGS.get(platform.machine(), {})
    if platform.system() == "Linux" and names.keys() - found.keys():
        flags = Path("/proc/cpuinfo").read_text().split()
        found = {name: flag in flags for name, flag in names.items()} | found
    return found
