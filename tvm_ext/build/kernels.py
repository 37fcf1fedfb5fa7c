"""What is compiled on its own, and the key under which its machine code is kept."""

import functools
import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import tvm

import topi_ext
from relay_ops.graph.nodes import Node
from relay_ops.lowering.functions import Function
from relay_ops.lowering.fusion import Group
from relay_ops.op import registered_ops
from topi_ext.compat import HAS_RELAY, LLVM_VERSION, PrimFunc, Target

from ..installed import source_digest
from ..toolchain import cross

#: The most letters of its ops' names in a kernel's symbol.
_MOST_LETTERS = 48


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(eq=False)
class Kernel:
    """One function of a library. `text` tells it from any other that the same code emits."""

    name: str
    text: str
    emit: Callable[[], PrimFunc]
    #: Whether it runs on the host, whatever the target.
    on_host: bool = False
    #: A guess at the time that it takes to compile, so that the longest can start first.
    effort: int = 0
    #: What its schedule chose; known once it is emitted, or found in the cache.
    methods: list[str] = field(default_factory=list)

    @classmethod
    def emitted(cls, name: str, emit: Callable[[], PrimFunc], on_host: bool = False) -> "Kernel":
        """A kernel that is told by its TIR, because nothing shorter says all that it depends on."""
        with topi_ext.methods() as chosen:
            function = emit()
        return cls(name, function.script(show_meta=True), lambda: function, on_host, methods=chosen)

    @functools.cached_property
    def symbol(self) -> str:
        """Its name in the library, which no function of libc has."""
        return f"{self.name}_{_digest(self.text)[:12]}"

    def function(self) -> PrimFunc:
        """Emit it."""
        with topi_ext.methods() as chosen:
            function = self.emit()
        self.methods = list(dict.fromkeys([*self.methods, *chosen]))
        return function

    def target_for(self, target: Target) -> Target:
        """What it is compiled for, in a model for `target`."""
        return cross.host_of(target) if self.on_host else target

    def key(self, toolchain: str) -> str:
        """Its name in the cache."""
        return _digest(f"{toolchain}\n{self.name}\n{self.text}")


def toolchain_text(target: Target) -> str:
    """All that machine code depends on, beside the kernel itself."""
    context = tvm.transform.PassContext.current()
    settings = sorted((str(name), str(value)) for name, value in context.config.items())
    lines = [
        f"tvm-ext {source_digest()}",
        f"TVM {tvm.__version__} {tvm.support.libinfo().get('GIT_COMMIT_HASH')}",
        f"LLVM {LLVM_VERSION} {tvm.target.codegen.llvm_get_system_triple()}",
        f"target {target} {target.host}",
        f"passes {context.opt_level} {sorted(map(str, context.disabled_pass))} {settings}",
    ]
    return "\n".join(lines)


def is_built_in(node: Node) -> bool:
    """Whether the plugin's own source, and so its digest, says all that `node` compiles to."""
    op = registered_ops().get(node.op)
    return op is None or op.rule.__module__.startswith("relay_ops.")


class Kernels:
    """The distinct kernels of one model."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._by_text: dict[str, Kernel] = {}

    def all(self) -> list[Kernel]:
        """Each once."""
        return list({each.symbol: each for each in self._by_text.values()}.values())

    def add(self, kernel: Kernel) -> Kernel:
        """`kernel`, or the equal one that came first."""
        return self._by_text.setdefault(kernel.text, kernel)

    def of(self, group: Group) -> tuple[Kernel, Function]:
        """The kernel of a group, and what says how to call it."""
        function = Function(group, self.target, self._knobs(group.anchor))
        if function.text not in self._by_text:
            ops = dict.fromkeys(node.op for node in [group.anchor or group.result, *group.nodes])
            name = re.sub(r"\W", "_", "_".join(ops))[:_MOST_LETTERS]
            if all(map(is_built_in, group.nodes)):
                effort = len(function.text) if group.anchor else 0
                kernel = Kernel(name, function.text, function.emit, effort=effort)
            else:
                kernel = Kernel.emitted(name, function.emit)
            self._by_text[function.text] = kernel
        return self._by_text[function.text], function

    def _knobs(self, anchor: Node | None) -> Mapping[str, Any]:
        """Those that the tuning log in force has for this use of an op."""
        if not HAS_RELAY or anchor is None or anchor.op not in registered_ops() or anchor.symbols:
            return {}
        from relay_ops.hosts.relay import templates

        types = [each.type for each in anchor.inputs]
        op, attributes = registered_ops()[anchor.op], anchor.attributes
        key = templates.workload(op, types, anchor.type, attributes, self.target)
        return templates.tuned_knobs(key, self.target) if key else {}
