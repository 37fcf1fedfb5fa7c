"""`Model` and `load`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..files import PathLike
from .feeds import Feeds
from .library import LibraryFile, expect_library_name
from .profile import Profile, summarize
from .runner import Runner
from .signature import Spec


class Model:
    """A compiled model; see `tvm_ext.compile` and `tvm_ext.load`. Threads may share one.

    Attributes
    ----------
    inputs, outputs : For each, its `name`, `dtype`, and `shape` with its named dimensions.
    target : What it was built for.
    executor : Which of TVM's executors runs it: "graph", "vm" or "relax_vm".
    applied_records : How many records of a tuning log its build used; None without a log.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner, manifest = runner, runner.manifest
        self.inputs: list[Spec] = list(manifest.inputs)
        self.outputs: list[Spec] = list(manifest.outputs)
        self.target, self.executor = manifest.target, manifest.executor
        self.applied_records = manifest.applied_records
        self._feeds = Feeds(manifest.inputs, manifest.device, manifest.ties)

    def run(self, inputs: Mapping[str, Any]) -> list[np.ndarray]:
        """The outputs for `inputs`: by name, NumPy arrays, DLPack tensors or `Ragged` values."""
        return self._runner.run(self._feeds.arrays(inputs))

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """As `run`, by position or by name. It gives one array, or a tuple of several."""
        outputs = self._runner.run(self._feeds.arrays(self._feeds.by_position(args, named)))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def profile(self, inputs: Mapping[str, Any], repeat: int = 5) -> Profile:
        """The time of each kernel within a whole run on `inputs`: the median of `repeat` runs."""
        if repeat < 1:
            raise ValueError(f"profile: repeat must be positive, not {repeat}")
        arrays = self._feeds.arrays(inputs)
        self._runner.run(arrays)  # refuses bad data as any call does
        return summarize(self._runner.program().trace(arrays, repeat), self._runner.manifest)

    def save(self, path: PathLike) -> None:
        """Write one file, for `tvm_ext.load` or a plain TVM runtime."""
        expect_library_name(Path(path))
        self._runner.library.save(Path(path))

    def __repr__(self) -> str:
        return f"<Model {self.inputs} -> {self.outputs}>"


def load(path: PathLike) -> Model:
    """The model in a library that `Model.save` or ``tvm-ext build`` wrote.

    Loading runs the library's code, so load only files that you trust.
    """
    try:
        library = LibraryFile(Path(path))
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    runner = Runner(library, str(path))
    runner.prepare()
    return Model(runner)
