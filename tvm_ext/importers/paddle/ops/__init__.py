"""The converters, by family. Importing a module registers its ops."""

from . import (  # noqa: F401
    convolution,
    elementwise,
    images,
    indexing,
    layers,
    pooling,
    recurrent,
    sequences,
    shapes,
)
