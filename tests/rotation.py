"""Each commit runs its turn of the tests that are marked `slow`, as many as CI has time for.

``TVM_EXT_TURN=3`` repeats a turn, and ``-m slow`` runs them all.
"""

import os
import subprocess
import zlib

TURNS = 32


def this_turn(root):
    if given := os.environ.get("TVM_EXT_TURN"):
        return int(given) % TURNS
    head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=root, capture_output=True).stdout
    return zlib.crc32(head) % TURNS


def waiting(names, turn):
    """Those that belong to other turns. Neighbours, which take about as long, are dealt out."""
    return {name for at, name in enumerate(sorted(names)) if at % TURNS != turn}
