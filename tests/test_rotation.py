import collections

from tests import rotation
from tests.documents import ROOT


def test_every_slow_test_has_one_turn_and_turns_are_even():
    names = {f"test_{at}" for at in range(5 * rotation.TURNS)}
    turns = [names - rotation.waiting(names, turn) for turn in range(rotation.TURNS)]
    assert collections.Counter(name for each in turns for name in each) == dict.fromkeys(names, 1)
    assert set(map(len, turns)) == {5}


def test_a_turn_can_be_repeated(monkeypatch):
    monkeypatch.setenv("TVM_EXT_TURN", "3")
    assert rotation.this_turn(ROOT) == 3
