"""`Model` and `load`."""

import collections
import io
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tvm

from .. import cores, forks
from ..files import PathLike
from .context import Context
from .copies import Copy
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
    precision : What it was built with: "float32" or "bfloat16".
    threads : How many threads share the work of a call.
    applied_records : How many records of a tuning log its build used; None without a log.
    """

    def __init__(self, runner: Runner, threads: int | None = None) -> None:
        self._runner, manifest = runner, runner.manifest
        self.inputs: list[Spec] = list(manifest.inputs)
        self.outputs: list[Spec] = list(manifest.outputs)
        self.target, self.executor = manifest.target, manifest.executor
        self.applied_records = manifest.applied_records
        self.precision = manifest.precision
        self._feeds = Feeds(manifest.inputs, manifest.device, manifest.ties)
        self._asked_threads, self._threads = threads, cores.thread_count(threads)
        if not runner.sets_threads:
            self._threads = int(tvm.get_global_func("runtime.NumThreads")())
            if threads not in (None, self._threads):
                raise ValueError(
                    f"threads={threads} needs a library that this release has linked, or a C++ "
                    "compiler here. This model runs on TVM's own pool: set TVM_NUM_THREADS"
                )

    @property
    def threads(self) -> int:
        return self._threads

    def run(self, inputs: Mapping[str, Any], *, to_host: bool = True) -> list[Any]:
        """The outputs for `inputs`: by name, NumPy arrays, DLPack tensors or `Ragged` values.

        They are NumPy arrays. Unless `to_host`, those of a GPU stay there, as DLPack tensors.
        """
        return self._runner.run(self._feeds.arrays(inputs), self._threads, to_host)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """As `run`, by position or by name. It gives one array, or a tuple of several."""
        outputs = self.run(self._feeds.by_position(args, named))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def context(self) -> Context:
        """A new sequence of calls, each of which takes the `state` that the one before has left.

        That starts as zeros, and empty along an axis that grows. Contexts are independent.
        """
        if not self._runner.manifest.state:
            raise ValueError(
                "context: the model has no state. Compile it with state={input: output}, or name "
                "them past_key_values.X and present.X"
            )
        return Context(self._runner, self._threads)

    def profile(self, inputs: Mapping[str, Any], repeat: int = 5) -> Profile:
        """The time of each kernel within a whole run on `inputs`: the median of `repeat` runs."""
        if repeat < 1:
            raise ValueError(f"profile: repeat must be positive, not {repeat}")
        arrays = self._feeds.arrays(inputs)
        runner = self._runner
        runner.run(arrays, self._threads)  # refuses bad data as any call does
        rounds = runner.on_threads(self._threads, runner.program().trace, arrays, repeat)
        return summarize(rounds, runner.manifest)

    def save(self, path: PathLike) -> None:
        """Write one file, for `tvm_ext.load` or a plain TVM runtime."""
        expect_library_name(Path(path))
        self._runner.library.save(Path(path))

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[Any, ...]]:
        library = self._runner.library
        if not isinstance(library, LibraryFile):
            library = LibraryFile(Copy(library.save))  # which says what is missing
        with _receiving:
            _runners.setdefault(library.digest, self._runner)
        return _received, (library.digest, b"".join(library.chunks()), self._asked_threads)

    def __repr__(self) -> str:
        return f"<Model {self.inputs} -> {self.outputs}>"


def load(path: PathLike, threads: int | None = None) -> Model:
    """The model in a library that `Model.save` or ``tvm-ext build`` wrote.

    `threads` is as for `compile`. Loading runs the library's code: load only files that you trust.
    """
    cores.thread_count(threads)
    try:
        with open(path, "rb") as file:
            library = LibraryFile(Copy.of(file))
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    runner = Runner(library, str(path))
    runner.prepare()
    return Model(runner, threads)


#: By their digests, the libraries that have been pickled or unpickled here and are still loaded.
_runners: weakref.WeakValueDictionary[bytes, Runner] = weakref.WeakValueDictionary()
#: A worker drops a model after each task. So the last few that were unpickled stay loaded.
_recent: collections.deque[Runner] = collections.deque(maxlen=4)
_receiving = forks.Lock()


def _received(digest: bytes, data: bytes, threads: int | None) -> Model:
    """Pickles name this function."""
    with _receiving:
        if (runner := _runners.get(digest)) is None:
            runner = Runner(LibraryFile(Copy.of(io.BytesIO(data)))).prepare_if_local()
            _runners[digest] = runner
        if runner in _recent:
            _recent.remove(runner)
        _recent.append(runner)
    return Model(runner, threads)
