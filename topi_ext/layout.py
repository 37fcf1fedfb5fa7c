"""Layout strings such as ``NCHW``, ``NDHWC`` and ``NCHW8c``."""

import re

from .builder.checks import require

_SPATIAL = "DHW"


def axis_names(layout: str) -> list[str]:
    """One name per axis: ``NCHW8c`` gives N, C, H, W and 8c."""
    names = re.findall(r"[A-Z]|[1-9]\d*[a-z]", layout)
    letters = [name[-1] for name in names]
    valid = (
        "".join(names) == layout
        and len(set(letters)) == len(letters)
        and all(letter.upper() in letters for letter in letters)
    )
    require(valid, "layout {} is not of the form NCHW, NHWC or NCHW8c", repr(layout))
    return names


def block_size(layout: str, letter: str) -> int:
    """How many elements of axis `letter` the layout keeps in an inner block; 1 if none."""
    blocks = [int(name[:-1]) for name in axis_names(layout) if name[-1] == letter.lower()]
    return blocks[0] if blocks else 1


def channels_last(spatial: int) -> str:
    """The layout of the plugin's layers, on so many `spatial` axes."""
    return f"N{'DHW'[-spatial:]}C"


def channels_first(rank: int, spatial: int) -> str:
    """The default layout: the pooled axes come last, after the batch and channels, if any."""
    require(1 <= spatial <= 3, "pools over 1 to 3 axes, not {}", spatial)
    require(
        spatial <= rank <= spatial + 2,
        "a {}-D window needs data of rank {} to {}, not {}",
        *(spatial, spatial, spatial + 2, rank),
    )
    return ("NC" + _SPATIAL[-spatial:])[-rank:]


def spatial_letters(layout: str) -> str:
    """The pooled axes that `layout` has, in the order D, H, W."""
    return "".join(letter for letter in _SPATIAL if letter in layout)


def spatial_axes(layout: str, rank: int, spatial: int) -> tuple[int, ...]:
    """Where `layout` keeps the `spatial` pooled axes, in the order D, H, W."""
    names = axis_names(layout)
    require(len(names) == rank, "layout {} does not fit data of rank {}", layout, rank)
    letters = _SPATIAL[-spatial:]
    for letter in letters:
        require(letter in names, "layout {} has no axis {} to pool over", layout, letter)
        require(block_size(layout, letter) == 1, "layout {} splits axis {}", layout, letter)
    return tuple(names.index(letter) for letter in letters)
