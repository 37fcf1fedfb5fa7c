"""Cutting work into equal pieces, the last of which overlaps."""

import pytest

from topi_ext.scalar import Pieces


@pytest.mark.parametrize(("most", "grain"), [(87, 1), (64, 16), (256, 64)])
def test_pieces_cover_a_run_and_repeat_little_of_it(most, grain):
    for length in range(5 * most):
        pieces = Pieces.of(length, most, grain)
        starts = map(pieces.start, range(pieces.count))
        spans = [range(start, start + pieces.size) for start in starts]
        assert set().union(*spans) == set(range(length))
        assert max(map(len, spans)) <= most
        assert sum(map(len, spans)) - length < pieces.count * grain
