"""Which inputs must agree on a named dimension. Exporters reuse names loosely.

A trial gives each axis a symbol of its own. Wherever the graph compares extents that are equal by
their names, it relies on those names, and the symbols in them are tied.
"""

import collections
from collections.abc import Callable, Collection, Mapping

from topi_ext.scalar import Int

from ..infer_shape import Type
from . import extents, nodes
from .builder import building
from .rewriting import Graph


class _Ties:
    """Sets of symbols, each of one name. A symbol is called ``name of input[axis]``."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self.names, self._leaders = names, {each: each for each in names}

    def leader(self, symbol: str) -> str:
        while self._leaders[symbol] != symbol:
            symbol = self._leaders[symbol]
        return symbol

    def __call__(self, difference: Int) -> bool:
        """Whether `difference` is 0 by its names. Its symbols are then tied."""
        groups = collections.defaultdict(list)
        for symbol in (x for x in extents.symbols_in([difference]) if x.name in self.names):
            groups[self.names[symbol.name]].append(symbol)
        first = {each: group[0] for group in groups.values() for each in group[1:]}
        by_names = extents.speller(lambda symbol: extents.of_atom(first.get(symbol, symbol)))
        if not (first and extents.same(extents.of(by_names(difference)), 0)):
            return False
        for symbol, other in first.items():
            self._leaders[self.leader(symbol.name)] = self.leader(other.name)
        if len(set(map(self.leader, self.names))) == len(set(self.names.values())):
            raise ValueError("all are tied, so the trial can end")
        return True


def _compare_all(graph: Graph) -> None:
    for node in graph.nodes():
        for condition, _ in nodes.infer(node)[1]:
            extents.of(condition)
    for inner in graph.subgraphs():
        _compare_all(inner)


def relied_on(
    types: Mapping[str, Type],
    read: Callable[[Mapping[str, Type]], Graph],
    alike: Collection[str] = (),
) -> Mapping[str, Type]:
    """`types`, in which axes share a name only if the graph that `read` makes of them needs it.

    The inputs that are `alike` keep the names that they share with each other.
    """
    axes = {
        (name, axis): extent
        for name, found in types.items()
        for axis, extent in enumerate(found.shape)
        if isinstance(extent, str)
    }
    if len(set(axes.values())) == len(axes):
        return types

    def renamed(new: Mapping[tuple[str, int], str]) -> dict[str, Type]:
        return {
            name: found.with_shape([new.get((name, at), n) for at, n in enumerate(found.shape)])
            for name, found in types.items()
        }

    own = {(name, axis): f"{extent} of {name}[{axis}]" for (name, axis), extent in axes.items()}
    firsts = {extent: own[place] for place, extent in reversed(axes.items()) if place[0] in alike}
    own |= {place: firsts[extent] for place, extent in axes.items() if place[0] in alike}
    ties = _Ties({own[place]: extent for place, extent in axes.items()})
    try:
        with building(extents.Table(ties=ties)):
            _compare_all(read(renamed(own)))
    except ValueError:  # it needs all the names, or fails in any case
        return types
    leaders = {place: ties.leader(symbol) for place, symbol in own.items()}
    sets = collections.Counter(ties.names[each] for each in set(leaders.values()))
    return renamed({place: each for place, each in leaders.items() if sets[axes[place]] > 1})
