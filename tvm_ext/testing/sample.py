"""One use of an op, with the function that knows the right answer."""

import copy
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

__all__ = ["Sample"]


class Sample:
    """Inputs and attributes for `opcheck`, written like a call: ``Sample(np.cumsum, x, axis=1)``.

    Parameters
    ----------
    reference : Takes the same arguments, and returns the right output or a list of them.
    inputs : One NumPy array per input of the op; None for an optional one that is left out.
    attributes : The op's attributes.
    """

    def __init__(
        self, reference: Callable[..., Any] | None, /, *inputs: Any, **attributes: Any
    ) -> None:
        self.reference = reference
        self.arguments = [None if each is None else np.asarray(each) for each in inputs]
        #: The arrays among the arguments.
        self.inputs = [each for each in self.arguments if each is not None]
        self.attributes = attributes

    @classmethod
    def refused(cls, /, *inputs: Any, **attributes: Any) -> "Sample":
        """Bad arguments, for which the op must raise an error that names it."""
        return cls(None, *inputs, **attributes)

    def expected(self) -> list[np.ndarray]:
        """The right outputs."""
        if self.reference is None:
            raise ValueError(f"{self} has no right outputs")
        with np.errstate(all="ignore"):
            result = self.reference(*map(copy.copy, self.arguments), **self.attributes)
        return list(map(np.asarray, result if isinstance(result, list | tuple) else [result]))

    def __repr__(self) -> str:
        inputs = ["None" if x is None else f"{x.dtype}{list(x.shape)}" for x in self.arguments]
        attributes = [f"{name}={value!r}" for name, value in self.attributes.items()]
        return f"Sample({', '.join(inputs + attributes)})"


def seeded(*shape: int, dtype: str = "float32") -> np.ndarray:
    """Seeded values. Integers cover their whole range."""
    random = np.random.default_rng(shape)
    if "float" in dtype:
        return random.normal(size=shape).astype(ml_dtypes.bfloat16 if dtype[0] == "b" else dtype)
    if dtype == "bool":
        return random.random(shape) < 0.5
    limits: Any = np.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)  # type: ignore
