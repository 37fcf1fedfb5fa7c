"""Cutting work into equal pieces, the last of which overlaps."""

import pytest

from topi_ext.builder.scalar import pieces


@pytest.mark.parametrize(("most", "grain"), [(87, 1), (64, 16), (256, 64)])
def test_pieces_cover_a_run_and_repeat_little_of_it(most, grain):
    for length in range(5 * most):
        count, locate = pieces(length, most, grain)
        spans = [range(start, start + size) for start, size in map(locate, range(count))]
        assert set().union(*spans) == set(range(length))
        assert max(map(len, spans)) <= most
        assert sum(map(len, spans)) - length < count * grain
