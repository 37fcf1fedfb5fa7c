"""The instructions of Relax's VM: calls on registers, and jumps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import relax


@dataclass(frozen=True)
class Register:
    """It holds a tensor, a shape or a number."""

    number: int


#: The argument by which a builtin gets the machine itself.
STATE = Register(-1)


@dataclass(eq=False)
class Instruction:
    """A call of `name`; or a jump to `target`, which a condition among `arguments` prevents.

    One that is neither only marks a place.
    """

    name: str = ""
    arguments: Sequence[Any] = ()
    result: Register | None = None
    target: "Instruction | None" = None

    def fill(self, name: str, *arguments: Any, into: Register | None = None) -> None:
        """Make a placeholder a call."""
        self.name, self.arguments, self.result = name, arguments, into


class Instructions:
    """One function. An argument of a call is a register, or else a constant."""

    def __init__(self, function: str, names: Sequence[str]) -> None:
        self._function, self._names, self._count = function, list(names), 0
        self._list: list[Instruction] = []
        self.parameters = [self.register() for _ in names]
        self._result = STATE

    def register(self) -> Register:
        """A new register."""
        self._count += 1
        return Register(self._count - 1)

    def placeholder(self) -> Instruction:
        """A place for a call that is known only later, if there is one."""
        self._list.append(Instruction())
        return self._list[-1]

    def run(self, name: str, *arguments: Any) -> None:
        """A call, for its effect."""
        self.placeholder().fill(name, *arguments)

    def call(self, name: str, *arguments: Any) -> Register:
        """A call, for its result."""
        self.placeholder().fill(name, *arguments, into=(result := self.register()))
        return result

    def move(self, sources: Sequence[Register], targets: Sequence[Register]) -> None:
        """Let `targets` refer to what `sources` do, all at once."""
        held = [self.call("vm.builtin.copy", x) if x in targets else x for x in sources]
        for source, target in zip(held, targets, strict=True):
            self.placeholder().fill("vm.builtin.copy", source, into=target)

    def _unless(self, flag: Register, target: Instruction) -> None:
        condition = self.call("vm.builtin.read_if_cond", flag)
        self._list.append(Instruction(arguments=[condition], target=target))

    def branches(self, flag: Register) -> Iterator[bool]:
        """Yields True for the code where the boolean tensor `flag` is true, and then False."""
        otherwise, end = Instruction(), Instruction()
        self._unless(flag, otherwise)
        yield True
        self._list += [Instruction(target=end), otherwise]
        yield False
        self._list.append(end)

    def repeat_while(self, flag: Register) -> Iterator[None]:
        """A loop."""
        start, end = self.placeholder(), Instruction()
        self._unless(flag, end)
        yield
        self._list += [Instruction(target=start), end]

    def give(self, result: Register) -> None:
        """Say what the function returns."""
        self._result = result

    def emit(self, builder: Any) -> None:
        """Add the function to an executable."""
        places: dict[Instruction, int] = {}
        real: list[Instruction] = []
        for each in self._list:
            places[each] = len(real)
            if each.name or each.target:
                real.append(each)

        def encoded(value: Any) -> Any:
            if isinstance(value, Register):
                return builder.vm_state() if value is STATE else builder.r(value.number)
            if isinstance(value, int):
                return builder.imm(value)
            return value if isinstance(value, tuple) else builder.convert_constant(value)

        with builder.function(self._function, len(self._names), self._names):
            for at, each in enumerate(real):
                arguments = list(map(encoded, each.arguments))
                if each.target is None:
                    builder.emit_call(each.name, arguments, each.result and encoded(each.result))
                elif arguments:
                    builder.emit_if(*arguments, places[each.target] - at)
                else:
                    builder.emit_goto(places[each.target] - at)
            builder.emit_ret(encoded(self._result))


def executable(functions: Sequence[Instructions], *libraries: Any) -> Any:
    """The runtime module of `functions`, on the modules that hold their kernels."""
    builder = relax.ExecBuilder()
    for each in functions:
        each.emit(builder)
    module = builder.get().mod
    for each in libraries:
        module.import_module(each)
    return module
