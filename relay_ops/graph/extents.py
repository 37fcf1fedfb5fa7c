"""The algebra of dynamic extents.

An `Extent` is a polynomial, with integer coefficients, in *atoms*: symbols, and the few functions
that are no polynomials. Each has one normal form and is made once, so equal extents are one
object. A condition is an extent that is 0 or 1.

An extent is also a TIR variable. So a shape rule computes with it as with any other, and `of`
brings the rule's result into normal form.
"""

import contextlib
import contextvars
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from topi_ext import compat, scalar
from topi_ext.compat import Expr, tir
from topi_ext.scalar import Int, Keep, as_expr, fold, known

from ..infer_shape import MAX_ELEMENTS

_UNBOUNDED = 2**63
#: A proof splits into cases at this many atoms at most.
_MOST_CASES = 4


@dataclass(eq=False)
class Atom:
    """A symbol, or the function `kind` of some extents. It lies from `low` to `high`."""

    kind: str
    operands: tuple[Any, ...]
    low: int
    high: int
    #: Of a symbol: its name in the model, if any.
    name: str = ""
    #: Of a symbol: the node that tells it, and the axis or the element of that node that it is.
    origin: Any = None
    axis: int | None = None
    element: int | None = None
    #: What `spelled` makes of it: a host's own variable, or an expression in the operands.
    expr: Expr = None
    number: int = field(default_factory=lambda: next(_table.get().numbers))


Terms = dict[tuple[Atom, ...], int]


class Extent(getattr(tir, "SizeVar", tir.Var)):  # type: ignore[misc]
    """A dynamic extent. ``+ - * // %`` with ints and other extents give the normal form."""

    def __init__(self, terms: Terms) -> None:
        self.terms, self.text = terms, _text(terms)
        self.low, self.high = _interval(terms)
        #: How a host wrote it, if it was read from one.
        self.spelling: Expr = None
        super().__init__(self.text, "int64")

    @property
    def atom(self) -> Atom | None:
        """The atom that it is, if it is just one."""
        (factors, times), *others = self.terms.items()
        return factors[0] if not others and times == len(factors) == 1 else None

    @functools.cached_property
    def symbols(self) -> list[Atom]:
        """The symbols that it is computed from."""
        atoms = dict.fromkeys(itertools.chain.from_iterable(self.terms))
        found = ([x] if x.kind == "symbol" else symbols_in(within(x.operands)) for x in atoms)
        return list(dict.fromkeys(itertools.chain.from_iterable(found)))

    def __repr__(self) -> str:
        return self.text

    __str__ = __repr__


def _overload(name: str, function: Callable[[Int, Int], Int]) -> None:
    """With any other expression, an extent is a plain variable."""
    for method, order in ((f"__{name}__", 1), (f"__r{name}__", -1)):

        def apply(self: Extent, other: Any, method: str = method, order: int = order) -> Any:
            if isinstance(other, int | Extent):
                return function(*(self, other)[::order])
            return getattr(super(Extent, self), method)(other)

        setattr(Extent, method, apply)


@dataclass
class Table:
    """All the extents of one graph."""

    extents: dict[Any, Extent] = field(default_factory=dict)
    atoms: dict[Any, Extent] = field(default_factory=dict)
    by_variable: dict[Expr, Extent] = field(default_factory=dict)
    #: What shape rules have given, by all that they were given.
    types: dict[Any, Any] = field(default_factory=dict)
    numbers: Iterator[int] = field(default_factory=itertools.count)
    #: In a trial, says of a difference whether it is taken to be 0; see `names`.
    ties: Callable[[Extent], bool] | None = None


_table: contextvars.ContextVar[Table] = contextvars.ContextVar("extents")


@contextlib.contextmanager
def using(table: Table) -> Iterator[None]:
    """Make extents in `table` in this block, on this thread."""
    token = _table.set(table)
    try:
        yield
    finally:
        _table.reset(token)


def current() -> Table:
    """The table that extents are made in."""
    return _table.get()


def _terms(value: Int) -> Terms:
    return {(): int(value)} if known(value) else value.terms


def _made(terms: Terms) -> Int:
    terms = {factors: times for factors, times in terms.items() if times}
    if not any(terms):
        return terms.get((), 0)
    table, key = _table.get(), frozenset(terms.items())
    if key not in table.extents:
        made = Extent(dict(sorted(terms.items(), key=lambda term: _degree(term[0]), reverse=True)))
        table.extents[key] = table.by_variable[made] = made
    return table.extents[key]


def _degree(factors: Sequence[Atom]) -> tuple[int, list[int]]:
    return len(factors), [each.number for each in factors]


def _atom(kind: str, operands: Sequence[Int], low: int, high: int, **more: Any) -> Int:
    if low == high:
        return low
    table = _table.get()
    key = kind, str(more.get("expr")), *(n if known(n) else (id(n),) for n in operands)
    if key not in table.atoms:
        table.atoms[key] = of_atom(Atom(kind, tuple(operands), low, high, **more))
    return table.atoms[key]


def _text(terms: Terms) -> str:
    def term(factors: Sequence[Atom], times: int) -> str:
        names = [each.name or f"{each.kind[0]}{each.number}" for each in factors]
        return "*".join(names if times == 1 and names else [str(times), *names])

    return " + ".join(itertools.starmap(term, terms.items())).replace("+ -", "- ")


def _interval(terms: Terms) -> tuple[int, int]:
    low = high = 0
    for factors, times in terms.items():
        ends = [times]
        for each in factors:
            ends = [end * side for end in (min(ends), max(ends)) for side in (each.low, each.high)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def bounds(value: Int) -> tuple[int, int]:
    """The least and the most that `value` can be."""
    return (value, value) if known(value) else (value.low, value.high)


def of_atom(atom: Atom) -> Extent:
    """The extent that is just `atom`."""
    return _made({(atom,): 1})


def fresh(name: str = "", signed: bool = False) -> Extent:
    """A new symbol: for an axis, or else for a `signed` element of a tensor."""
    low, high = (-_UNBOUNDED, _UNBOUNDED) if signed else (0, MAX_ELEMENTS)
    return of_atom(Atom("symbol", (), low, high, name))


def add(a: Int, b: Int, factor: int = 1) -> Int:
    """``a + b * factor``"""
    terms = dict(_terms(a))
    for factors, times in _terms(b).items():
        terms[factors] = terms.get(factors, 0) + times * factor
    return _made(terms)


def multiply(a: Int, b: Int) -> Int:
    """``a * b``"""
    terms: Terms = {}
    for (x, m), (y, n) in itertools.product(_terms(a).items(), _terms(b).items()):
        factors = tuple(sorted(x + y, key=lambda each: -each.number))
        terms[factors] = terms.get(factors, 0) + m * n
    return _made(terms)


def exact_quotient(a: Int, b: Int) -> Int | None:
    """The polynomial whose product with `b` is `a`; None if there is none."""
    (leading, divisor), *_ = _terms(b).items()
    result = 0
    while divisor and not same(a, 0):
        (factors, times), *_ = _terms(a).items()
        rest = list(factors)
        if times % divisor or any(factors.count(x) < leading.count(x) for x in leading):
            return None
        for each in leading:
            rest.remove(each)
        step = _made({tuple(rest): times // divisor})
        result, a = result + step, a - step * b
    return result if divisor else None


def floor_divide(a: Int, b: Int) -> Int:
    """``a // b``. Where `b` turns out to be 0, it is anything, and no fault."""
    if known(a, b):
        return a // b if b else 0
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    (low, high), (least, _) = bounds(a), bounds(b)
    if not known(b) or b <= 0:
        reach = max(-low, high)
        return _atom("quotient", (a, b), 0 if min(low, least) >= 0 else -reach, reach)
    whole = _made({factors: times // b for factors, times in a.terms.items()})
    rest = a - whole * b
    if known(rest):
        return whole
    common = math.gcd(b, *(times for factors, times in rest.terms.items() if factors))
    rest, b = _made({x: times // common for x, times in rest.terms.items()}), b // common
    offset = rest.terms.get((), 0)
    if (inner := (rest - offset).atom) and inner.kind == "quotient" and known(inner.operands[1]):
        dividend, divisor = inner.operands
        if divisor > 0:
            return whole + floor_divide(dividend + offset * divisor, divisor * b)
    return whole + _atom("quotient", (rest, b), rest.low // b, rest.high // b)


_overload("add", add)
_overload("sub", lambda a, b: add(a, b, -1))
_overload("mul", multiply)
_overload("floordiv", floor_divide)
_overload("mod", lambda a, b: a - floor_divide(a, b) * b)
Extent.__neg__ = lambda self: self * -1


def _replaced(value: Int, atom: Atom, new: Int) -> Int:
    """`value` with `new` for each factor `atom`."""
    return sum(
        _made({tuple(x for x in factors if x is not atom): times})
        * math.prod([new] * factors.count(atom))
        for factors, times in _terms(value).items()
    )


def is_natural(value: Int, cases: int = _MOST_CASES) -> bool:
    """Whether `value` is provably not negative."""
    low, high = bounds(value)
    if low >= 0 or high < 0 or not cases:
        return low >= 0
    ramps = [x for factors in value.terms for x in factors if x.kind == "ramp"]
    if not ramps:
        return False
    ramp = max(ramps, key=lambda each: each.number)
    proofs = (is_natural(_replaced(value, ramp, x), cases - 1) for x in (0, ramp.operands[0]))
    uses = [(factors, times) for factors, times in value.terms.items() if ramp in factors]
    grows = all(n > 0 and f.count(ramp) == 1 and min(x.low for x in f) >= 0 for f, n in uses)
    return any(proofs) if grows else all(proofs)  # a ramp is one of the two, and no less than both


def _leads_positive(value: Extent) -> bool:
    return next(iter(value.terms.values())) > 0


def _ramp(value: Int) -> Int:
    """max(value, 0)"""
    if is_natural(value) or is_natural(-value):
        return value if is_natural(value) else 0
    if not _leads_positive(value):
        return _ramp(-value) + value
    common = math.gcd(*value.terms.values())
    value = value // common
    return _atom("ramp", (value,), 0, value.high) * common


def _within(value: Int, low: int, high: int) -> Int:
    """`value`, which is known to lie from `low` to `high`."""
    if not known(value):
        value.low, value.high = max(value.low, low), min(value.high, high)
    return value


def maximum(a: Int, b: Int) -> Int:
    """The larger."""
    if bounds(a)[0] >= bounds(b)[1] or bounds(b)[0] >= bounds(a)[1]:
        return a if bounds(a)[0] >= bounds(b)[1] else b
    return _within(b + _ramp(a - b), *map(max, bounds(a), bounds(b)))


def minimum(a: Int, b: Int) -> Int:
    """The smaller."""
    if bounds(a)[0] >= bounds(b)[1] or bounds(b)[0] >= bounds(a)[1]:
        return b if bounds(a)[0] >= bounds(b)[1] else a
    return _within(a - _ramp(a - b), *map(min, bounds(a), bounds(b)))


def at_most(a: Int, b: Int) -> Int:
    """The condition ``a <= b``."""
    if bounds(a)[1] <= bounds(b)[0] or is_natural(b - a):
        return 1
    if bounds(a)[0] > bounds(b)[1] or is_natural(a - b - 1):
        return 0
    return _atom("natural", (b - a,), 0, 1)


def _is_tied(difference: Int) -> bool:
    ties = _table.get().ties
    return ties is not None and not known(difference) and ties(difference)


def equal(a: Int, b: Int) -> Int:
    """The condition ``a == b``."""
    if known(difference := a - b):
        return int(difference == 0)
    if _is_tied(difference):
        return 1
    if same(at_most(a, b), 0) or same(at_most(b, a), 0):
        return 0
    return _atom("zero", (difference if _leads_positive(difference) else -difference,), 0, 1)


def select(condition: Int, yes: Int, no: Int) -> Int:
    """``yes if condition else no``"""
    if known(condition) or same(yes, no):
        return no if same(condition, 0) else yes
    if known(yes, no):
        return no + condition * (yes - no)
    ends = bounds(yes) + bounds(no)
    return _atom("choice", (condition, yes, no), min(ends), max(ends))


def truncating_divide(a: Int, b: Int) -> Int:
    """``a / b``, rounded toward zero."""
    sizes = floor_divide(maximum(a, -a), maximum(b, -b))
    return select(equal(at_most(0, a), at_most(0, b)), sizes, -sizes)


_OF_TIR: dict[str, Callable[..., Int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    **dict.fromkeys(("Div", "FloorDiv"), floor_divide),  # rules divide nothing that is negative
    **dict.fromkeys(("Mod", "FloorMod"), lambda a, b: a - floor_divide(a, b) * b),
    "Min": minimum,
    "Max": maximum,
    "EQ": equal,
    "NE": lambda a, b: 1 - equal(a, b),
    "LE": at_most,
    "LT": lambda a, b: at_most(a + 1, b),
    "GE": lambda a, b: at_most(b, a),
    "GT": lambda a, b: at_most(b + 1, a),
    "And": lambda a, b: select(a, b, 0),
    "Or": lambda a, b: select(a, 1, b),
}


def of(value: Any) -> Int:
    """The normal form of an integer or boolean expression. A host's variable becomes a symbol."""
    table, done = _table.get(), dict[Expr, Int]()

    def visit(expr: Any) -> Int:
        expr = fold(expr)
        if isinstance(expr, int | Extent):
            return int(expr) if known(expr) else expr
        if expr not in done:
            done[expr] = compute(expr, type(expr).__name__)
        return done[expr]

    def compute(expr: Expr, kind: str) -> Int:
        if isinstance(expr, tir.Var):
            return table.by_variable[expr] if expr in table.by_variable else _foreign(expr, True)
        if kind in _OF_TIR and "float" not in compat.dtype_of(expr.a):
            return _OF_TIR[kind](visit(expr.a), visit(expr.b))
        if kind == "Select":
            return select(*map(visit, (expr.condition, expr.true_value, expr.false_value)))
        if kind == "Not":
            return 1 - visit(expr.a)
        if kind == "Cast" and "float" not in compat.dtype_of(expr.value):
            return visit(expr.value)
        variables = compat.variables_in(expr)
        operands = list(map(visit, variables))
        pairs = zip(variables, operands, strict=True)
        expr = compat.substitute(expr, {x: as_expr(n, compat.dtype_of(x)) for x, n in pairs})
        ends = (0, 1) if compat.dtype_of(expr) == "bool" else (-_UNBOUNDED, _UNBOUNDED)
        return _atom("other", operands, *ends, expr=expr)

    return visit(value)


def _foreign(variable: Expr, signed: bool) -> Extent:
    symbol = _table.get().by_variable[variable] = fresh(str(variable.name), signed)
    assert symbol.atom
    symbol.atom.expr = variable
    return symbol


def of_host(expr: Expr, signed: bool = False) -> Int:
    """`of`, for an extent that a host has named. `spelled` gives back those words."""
    is_new = isinstance(expr, tir.Var) and expr not in _table.get().by_variable
    found = _foreign(expr, signed) if is_new else of(expr)
    if not known(found) and found.spelling is None:
        found.spelling = expr
    return found


def _safe_quotient(a: Int, b: Int) -> Int:
    return tir.floordiv(as_expr(a), as_expr(scalar.select(scalar.equal(b, 0), 1, b)))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ramp": lambda a: scalar.maximum(a, 0),
    "quotient": _safe_quotient,
    "natural": lambda a: scalar.select(a >= 0, 1, 0),
    "zero": lambda a: scalar.select(scalar.equal(a, 0), 1, 0),
    "choice": lambda condition, yes, no: scalar.select(condition > 0, yes, no),
}


def speller(symbol: Callable[[Atom], Int], keep: Keep = scalar.inline) -> Callable[[Int], Int]:
    """A function that writes extents in TIR, with `symbol(atom)` for each symbol.

    It writes each atom once, and passes that through `keep`.
    """

    @functools.cache
    def written(atom: Atom) -> Int:
        if atom.kind == "symbol":
            return scalar.wide(symbol(atom))
        operands = list(map(spell, atom.operands))
        if atom.kind != "other":
            return keep(_FUNCTIONS[atom.kind](*operands))
        values = dict(zip(atom.operands, map(as_expr, operands), strict=True))
        return keep(as_expr(compat.substitute(atom.expr, values)))

    def spell(value: Int) -> Int:
        terms = [math.prod(map(written, x), start=n) for x, n in _terms(value).items()]
        return fold(sum(terms[1:], terms[0]))

    return spell


def spelled(value: Int) -> Int:
    """`value` in the variables of the host that it was read from."""
    if not known(value) and value.spelling is not None:
        return value.spelling
    return speller(lambda atom: of_atom(atom) if atom.expr is None else atom.expr)(value)


def within(value: Any) -> Iterator[Extent]:
    """The extents in an attribute: a value, or tuples of them."""
    if isinstance(value, Extent):
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from within(each)


def mapped(value: Any, change: Callable[[Extent], Any]) -> Any:
    """An attribute with each of its extents changed."""
    if type(value) is tuple:
        return tuple(mapped(each, change) for each in value)
    return change(value) if isinstance(value, Extent) else value


def symbols_in(values: Iterable[Extent]) -> list[Atom]:
    """The symbols that some extents are computed from."""
    return list(dict.fromkeys(symbol for each in values for symbol in each.symbols))


def same(a: Int | None, b: Int | None) -> bool:
    """Whether two extents are equal whatever happens at run time."""
    return a == b if known(a, b) else a is b


def is_one(extent: Int | None) -> bool:
    """Whether `extent` is known to be 1."""
    return same(extent, 1)


def same_shape(a: Sequence[Int], b: Sequence[Int]) -> bool:
    """`same`, for each axis."""
    return len(a) == len(b) and all(map(same, a, b))


def divided(whole: Sequence[Int], parts: Sequence[Int]) -> Int | None:
    """The product of `whole` over that of `parts`; None unless that is exact."""
    return exact_quotient(math.prod(whole), math.prod(parts))


def must_match(a: Int, b: Int) -> bool:
    """Whether `a` broadcasts to `b` only if they are equal, as ``min(n, 512)`` and ``n`` do."""
    if same(a, b) or same(equal(a, 1), 0):
        return True
    ramp = None if known(a - b) else (a - b).atom or (b - a).atom
    if ramp is None or ramp.kind != "ramp":
        return False
    (excess,) = ramp.operands  # which is positive if they differ
    return any(is_natural(_replaced(a, ramp, excess) - 2 - n) for n in (0, excess - 1))


def _joined(a: Int, b: Int) -> Int | None:
    if is_one(a) or is_one(b) or same(a, b) or _is_tied(a - b):
        return b if is_one(a) else a
    if known(a) or known(b):
        return None if known(a, b) else a if known(a) else b
    options = [x for x, y in ((a, b), (b, a)) if must_match(x, y)]
    return min(options, key=lambda x: len(x.terms)) if options else select(equal(a, 1), b, a)


def broadcast(*shapes: Sequence[Int]) -> list[Int]:
    """The shape that `shapes` broadcast to, if at run time they do."""
    result: list[Int] = []
    for shape in shapes:
        pairs = itertools.zip_longest(result[::-1], shape[::-1], fillvalue=1)
        joined = list(itertools.starmap(_joined, pairs))[::-1]
        if any(each is None for each in joined):
            raise ValueError(f"shapes {shown(result)} and {shown(shape)} do not broadcast")
        result = joined
    return result


def shown(shape: Sequence[Int]) -> str:
    """A shape for a message."""
    return f"({', '.join(str(each) if known(each) else '?' for each in shape)})"
