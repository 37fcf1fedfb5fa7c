"""From the arguments of a call to arrays that a model's kernels can trust."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relay_ops import Ragged

from . import tensors
from .signature import Dimensions, Spec, expect_inputs, levels_of

#: DLPack's numbers for memory that a CPU can read: its own, and pinned.
_HOST_MEMORY = (1, 3)
_MOST_REMEMBERED = 1024


class Feeds:
    """Checks and converts the arguments of one model, which runs on a `device` of that kind."""

    def __init__(
        self, inputs: Sequence[Spec], device: str, ties: Mapping[str, Any] | None = None
    ) -> None:
        self._inputs, self._device, self._ties = inputs, device, ties or {}
        self._names = [each.name for each in inputs]
        #: Shapes of all inputs that have passed.
        self._passed: set[tuple[Any, ...]] = set()

    def by_position(self, args: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a call, by name. A ragged one also takes the places of its offsets."""
        if not named and len(args) == len(self._names):
            return dict(zip(self._names, args, strict=True))
        feeds, free = {}, self._names
        for value in args:
            if not free:
                raise TypeError(f"the model's inputs are {self._names}, but it got {len(args)}")
            name, *free = free
            feeds[name] = value
            if isinstance(value, Ragged):
                levels = levels_of(name, free)
                free = [each for each in free if each not in levels]
        for name, value in named.items():
            if name in feeds:
                raise TypeError(f"input {name} is given twice")
            feeds[name] = value
        return feeds

    def arrays(self, feeds: Mapping[str, Any]) -> list[Any]:
        """An array of the right type per input, in order. One on a GPU is a TVM tensor."""
        # The usual call needs no more than this, and its time counts.
        if type(feeds) is dict and len(feeds) == len(self._inputs):
            arrays = []
            for spec in self._inputs:
                x = feeds.get(spec.name)
                if type(x) is not np.ndarray or spec.dtype is None or x.dtype != spec.dtype:
                    break
                arrays.append(x)
            else:
                return self._with_right_shapes(arrays)
        feeds = self._complete(feeds)
        return self._with_right_shapes([self._array(x, feeds[x.name]) for x in self._inputs])

    def _with_right_shapes(self, arrays: list[Any]) -> list[Any]:
        if (shapes := tuple([tuple(each.shape) for each in arrays])) not in self._passed:
            seen = Dimensions()
            for spec, shape in zip(self._inputs, shapes, strict=True):
                if spec.shape is not None:
                    seen.match(spec, shape, self._ties.get(spec.name))
            if len(self._passed) >= _MOST_REMEMBERED:
                self._passed.clear()
            self._passed.add(shapes)
        return arrays

    def _complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A value for each input and no other, with ragged ones taken apart."""
        if not isinstance(given, Mapping):
            kind = type(given).__name__
            raise TypeError(f"expected a dict with the inputs {self._names}, not a {kind}")
        feeds = dict(given)
        if not feeds.keys() <= set(self._names):
            expect_inputs("the call", feeds, self._inputs)
        for name, value in given.items():
            if isinstance(value, Ragged):
                levels = levels_of(name, self._names)
                if len(levels) != len(value.offsets):
                    raise ValueError(
                        f"input {name} takes {len(levels)} levels of offsets (inputs named "
                        f"{name}.lod0, ...), but its Ragged value has {len(value.offsets)}"
                    )
                if twice := [each for each in levels if each in given]:
                    raise TypeError(f"input {twice[0]} is given twice: also within {name}")
                feeds |= value.feed(name)
        if missing := [name for name in self._names if name not in feeds]:
            raise ValueError(f"the call lacks {missing}; the model's inputs are {self._names}")
        return feeds

    def _array(self, spec: Spec, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return converted(spec, np.asarray(value))
        try:
            if not hasattr(value, "__dlpack__"):
                array = np.asarray(value)
            elif value.__dlpack_device__()[0] in _HOST_MEMORY:
                array = self._on_host(value)
            else:
                return self._on_device(spec, value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise TypeError(f"input {spec.name}: {error}") from None
        # Python's floats have no width that their owner chose.
        return converted(spec, array, rounding=isinstance(value, float | list | tuple))

    def _on_host(self, tensor: Any) -> np.ndarray:
        if isinstance(tensor, tensors.Tensor):
            return tensors.to_numpy(tensor)
        if hasattr(tensor, "detach"):  # PyTorch exports no tensor that has a gradient
            tensor = tensor.detach()
        if hasattr(tensor, "resolve_neg"):  # and exports a negated view without its sign
            tensor = tensor.resolve_neg()
        if str(getattr(tensor, "dtype", "")) == "torch.bfloat16":  # and NumPy imports none of these
            tensor = tensor.float()
        return np.from_dlpack(tensor)

    def _on_device(self, spec: Spec, tensor: Any) -> Any:
        if self._device == "cpu":
            raise TypeError("it is on a GPU, but the model runs on the CPU")
        if not isinstance(tensor, tensors.Tensor):
            tensor = tensors.from_device(tensor.detach() if hasattr(tensor, "detach") else tensor)
        if spec.dtype is not None and str(tensor.dtype) != spec.dtype.name:
            raise TypeError(f"the model takes {spec.dtype}, not {tensor.dtype}")
        return tensor


def converted(spec: Spec, array: np.ndarray, rounding: bool = False) -> np.ndarray:
    """`array` in the dtype of input `spec`, if no value changes. With `rounding`, floats may."""
    if spec.dtype is not None and array.dtype == spec.dtype:
        return array
    if array.dtype.kind not in "biuf" and "float" not in array.dtype.name:
        raise TypeError(f"input {spec.name} takes {spec.dtype or 'numbers'}, not {array.dtype}")
    if spec.dtype is None:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(spec.dtype)
        if rounding and "float" in spec.dtype.name:
            kept = np.isinf(result) == np.isinf(array)
        else:
            # Going there and back alone would pass -1 as an unsigned integer.
            back = result.astype(array.dtype)
            kept = ((back == array) & ((result < 0) == (array < 0))) | (back != back)
            kept &= (result != result) == (array != array)
    if not kept.all():
        raise TypeError(
            f"input {spec.name} takes {spec.dtype}, which cannot hold "
            f"its {array.dtype} value {array[~kept][0]}"
        )
    return result
