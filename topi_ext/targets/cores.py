"""One record for each family of cores: all that the cost rules know of a CPU beyond its vectors.

Zen's were fitted on whole networks. The others have the cache sizes that their makers publish.
Their rates are Zen's, or where they differ, estimates that no measurement has checked.
"""

import functools
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Core:
    """Rates are for one core, in each cycle.

    Attributes
    ----------
    family : Its name.
    cpus : Matches the start of each ``-mcpu`` that belongs to it.
    cache_kib : The size of the largest cache that it has to itself.
    near_kib, near_cycles : The size of its first cache, and how long a vector takes from there.
    cold_bytes : What it gets of weights that are in no cache.
    vector_cycles : How long a vector takes to come from its own cache.
    units, latency : The multiply-adds that it starts, and the cycles that each takes.
    issue : The instructions that it keeps up in a register tile.
    pass_cycles : For each vector of a pass that only adds and stores, such as a transform.
    gains_by_bfloat16 : Whether its dot product of bfloat16, if any, is as quick as a multiply-add.
        Intel's takes as long as two.
    follows_walks : Whether its own prefetcher keeps ahead of a walk in order.
    """

    family: str
    cpus: str
    cache_kib: int
    near_kib: int = 32
    near_cycles: float = 0.6
    cold_bytes: float = 4
    vector_cycles: float = 2.3
    units: int = 2
    latency: int = 4
    issue: float = 3.6
    pass_cycles: float = 1.5
    gains_by_bfloat16: bool = False
    follows_walks: bool = False

    def __str__(self) -> str:
        sizes = (
            f"{self.cache_kib} KiB of its own cache, {self.cold_bytes:g} bytes a cycle from memory"
        )
        return f"{self.family}: {sizes}"


_xeon = functools.partial(Core, near_kib=48, near_cycles=0.7, cold_bytes=3.5)
FAMILIES = (
    Core("Zen 1 to 3", "znver[1-3]$", 512, follows_walks=True),
    Core("Zen 4 and later", "znver", 1024, gains_by_bfloat16=True, follows_walks=True),
    _xeon("Skylake server", "skylake[-_]avx512|skx|cascadelake|cooperlake", 1024, near_kib=32),
    _xeon("Ice Lake server", "icelake[-_]server", 1280, pass_cycles=2),
    _xeon("Sapphire Rapids and later", r"\w+rapids", 2048, pass_cycles=2),
    Core("Alder Lake and later", "(alder|raptor|meteor|arrow|lunar|panther)lake", 1280, 48),
    Core("Neoverse", "neoverse|grace", 1024, gains_by_bfloat16=True),
)
#: For a CPU of no known family.
OTHER_AVX512, OTHER_X86, OTHER = (
    Core("any x86 with AVX-512", "", 1024, near_cycles=0.7),
    Core("any x86", "", 256),
    Core("any other", "", 512, gains_by_bfloat16=True),
)


def family_of(mcpu: str, otherwise: Core) -> Core:
    """The record of a CPU, by LLVM's name for it."""
    return next((each for each in FAMILIES if re.match(each.cpus, mcpu)), otherwise)
