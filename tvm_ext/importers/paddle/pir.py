"""Reads the JSON of Paddle 3 into the program that the older format gives."""

import json
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

from . import schema
from .pir_forms import FORMS, NOTES, UNUSED, Form
from .program import Operation, Program, Variable

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf"}
_ELEMENTS = {"f": "float", "bf": "bfloat", "i": "int", "ui": "uint", "c": "complex"}
#: A JSON value of another type than the format has there shows as one of these.
_DAMAGE = (AttributeError, LookupError, OverflowError, RecursionError, TypeError)


def read_program(path: pathlib.Path) -> Program:
    """The program in a .json file."""
    try:
        document = json.loads(path.read_bytes())
    except (RecursionError, ValueError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a Paddle model: {error}") from None
    if not isinstance(document, dict) or "base_code" not in document:
        raise ValueError(f"{path} is JSON, but not a Paddle model")
    reader = _Reader()
    try:
        for op in document["program"]["regions"][0]["blocks"][0]["ops"]:
            reader.read(op)
        outputs = [name for _, name in sorted(reader.outputs)]
    except _DAMAGE:
        raise ValueError(f"{path} is damaged: it lacks the structure of a Paddle model") from None
    if not outputs:
        raise ValueError(f"{path} has no outputs: it is damaged, or not an inference model")
    return Program(reader.variables, reader.operations, reader.inputs, outputs)


class _Reader:
    """Each value has a number, and is one tensor or a list of them."""

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.operations: list[Operation] = []
        self.inputs: list[str] = []
        self.outputs: list[tuple[int, str]] = []
        #: The variables of each value. Number 0 is an operand that is left out.
        self._names: dict[int, list[str]] = {0: []}
        #: The values that can stand for an attribute.
        self._settings: dict[int, Any] = {}

    def read(self, op: Mapping[str, Any]) -> None:
        if op["#"] == "p":
            self._names[op["O"]["%"]] = [op["A"][3]]
            if op.get("OA", [True])[0]:  # else it is not saved, like the state of a dropout
                self._declare(op["O"], op["A"][3], persistable=True)
            return
        dialect, _, name = op["#"].partition(".")
        kind, results = f"{_DIALECTS.get(dialect, dialect)}.{name}", op["O"]
        attributes = {each["N"]: _attribute(each["AT"]) for each in op["A"]}
        operands = [each["%"] for each in op["I"]]
        given = [each for number in operands for each in self._names[number]]
        if kind in ("pd_op.data", "pd_op.feed"):
            self._declare(results[0], attributes["name"], persistable=False)
            self.inputs.append(attributes["name"])
        elif kind == "pd_op.fetch":
            self.outputs.append((attributes["col"], given[0]))
        elif kind == "builtin.combine":
            self._names[results[0]["%"]] = given
        elif kind in ("builtin.split", "builtin.slice"):
            for at, each in enumerate(results, attributes.get("index", 0)):
                self._names[each["%"]] = [given[at]]
        elif kind.startswith("pd_op.") and name in FORMS:
            self.operations.append(self._operation(name, operands, attributes, results))
            self._note_setting(name, attributes, results)
        else:  # under a name that no converter has
            self.operations.append(Operation(kind, {}, self._results("", results), {}))

    def _declare(self, result: Mapping[str, Any], name: str, persistable: bool) -> None:
        element, shape = result["TT"]["D"][:2]
        if not (isinstance(name, str) and all(isinstance(each, int) for each in shape)):
            raise TypeError
        spelled = element["#"].removeprefix("0.t_")
        letters = spelled.rstrip("0123456789")
        code = schema.code_of(_ELEMENTS.get(letters, letters) + spelled[len(letters) :], name)
        self.variables[name] = Variable(name, tuple(shape), code, 0, persistable)
        self._names[result["%"]] = [name]

    def _operation(
        self, name: str, operands: Sequence[int], given: Mapping[str, Any], results: Sequence[Any]
    ) -> Operation:
        form, inputs = FORMS[name], {}
        attributes, slots = _renamed(name, form, given), form.inputs.split()
        if any(operands[len(slots) :]):
            raise ValueError(f"op {name}: more than {len(slots)} inputs are not supported")
        for slot, number in zip(slots, operands, strict=False):
            setting, _, tensor = slot.partition("|") if slot[0].islower() else ("", "", slot)
            if setting and number in self._settings:
                attributes[setting] = self._settings[number]
            elif number and not tensor:
                raise ValueError(f"op {name}: its {setting} must be a constant")
            elif number and tensor != UNUSED:
                inputs[tensor] = self._names[number]
        return Operation(form.kind, inputs, self._results(form.outputs, results), attributes, 3)

    def _results(self, slots: str, results: Sequence[Any]) -> dict[str, list[str]]:
        for each in results:
            number, kind = each["%"], each["TT"]
            count = len(kind["D"]) if kind["#"] == "0.t_vec" else 1
            self._names[number] = [f"%{number}" + f".{at}" * (count > 1) for at in range(count)]
        pairs = zip(slots.split(), results, strict=False)
        return {slot: self._names[each["%"]] for slot, each in pairs}

    def _note_setting(self, name: str, given: Mapping[str, Any], results: Sequence[Any]) -> None:
        if name == "full_int_array":
            self._settings[results[0]["%"]] = given["value"]
        elif name == "full" and given["shape"] in ([], [1]):
            value = given["value"]
            is_whole = "int" in given["dtype"] and value % 1 == 0
            self._settings[results[0]["%"]] = int(value) if is_whole else value


def _attribute(stored: Mapping[str, Any]) -> Any:
    if "VD" in stored:  # JSON has no numbers for NaN and the infinities
        return float(stored["VD"])
    return list(map(_attribute, stored["D"])) if stored["#"] == "0.a_array" else stored.get("D")


def _renamed(name: str, form: Form, given: Mapping[str, Any]) -> dict[str, Any]:
    names = {each.split(">")[0]: each.split(">")[-1] for each in form.attributes.split()}
    if strangers := sorted(set(given) - set(names) - NOTES):
        raise ValueError(f"op {name}: the attribute {', '.join(strangers):.200} is not supported")
    found = {names[key]: value for key, value in given.items() if key in names}
    if dtype := given.get("dtype"):
        undefined = dtype.startswith("Undefined")
        found[names["dtype"]] = -1 if undefined else schema.code_of(dtype, f"op {name}")
    return found
