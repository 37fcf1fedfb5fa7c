"""A threaded server on loopback, beside ONNX Runtime's: ``python -m benchmarks.server MODEL``.

MODEL is an ONNX encoder of texts. Each request has a thread of its own, and a text of 8 to 128
tokens. It also measures what callers and processes at once keep of the throughput of one.
"""

import argparse
import concurrent.futures
import http.client
import http.server
import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

_HOST = "127.0.0.1"
_LENGTHS = np.random.default_rng(0).integers(8, 129, 1000).tolist()


def scorer(path: str) -> Callable[[int], np.ndarray]:
    """The first output of a library or an ONNX file, for a text of some length."""
    if path.endswith(".so"):
        import tvm_ext

        model = tvm_ext.load(path)
        names, run = [each.name for each in model.inputs], model.run
    else:
        import onnxruntime

        peer = onnxruntime.InferenceSession(path)
        names, run = [each.name for each in peer.get_inputs()], lambda x: peer.run(None, x)
    return lambda length: run({name: np.ones((1, length), "int64") for name in names})[0]


def _serve(path: str, pipe: Any) -> None:
    score = scorer(path)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = score(int(self.path[1:])).tobytes()[:64]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    with http.server.ThreadingHTTPServer((_HOST, 0), Handler) as server:
        pipe.send(server.server_port)
        server.serve_forever()


def _latencies(call: Callable[[int], Any], callers: int, seconds: float) -> list[float]:
    end = time.perf_counter() + seconds

    def caller(first: int) -> list[float]:
        times = []
        for length in itertools.islice(itertools.cycle(_LENGTHS), 97 * first, None):
            if (start := time.perf_counter()) > end:
                break
            call(length)
            times.append(time.perf_counter() - start)
        return times

    with concurrent.futures.ThreadPoolExecutor(callers) as threads:
        return list(itertools.chain.from_iterable(threads.map(caller, range(callers))))


def served(path: str, clients: int, seconds: float) -> tuple[float, float]:
    """Requests a second, and the 99th percentile of their milliseconds."""
    ours, theirs = multiprocessing.Pipe()
    (server := multiprocessing.Process(target=_serve, args=(path, theirs))).start()
    try:
        port = ours.recv()

        def request(length: int) -> None:
            connection = http.client.HTTPConnection(_HOST, port)
            connection.request("GET", f"/{length}")
            assert connection.getresponse().read()

        _latencies(request, clients, 1)
        times = _latencies(request, clients, seconds)
    finally:
        server.kill()
        server.join()
    return len(times) / seconds, float(np.percentile(times, 99)) * 1e3


def _calls(path: str, callers: int, seconds: float, together: Any) -> float:
    score = scorer(path)
    score(64)
    together.wait()
    return len(_latencies(lambda _: score(64), callers, seconds)) / seconds


def throughput(path: str, processes: int, callers: int, seconds: float) -> float:
    """Calls a second, of all callers in all processes."""
    with multiprocessing.Manager() as manager, multiprocessing.Pool(processes) as pool:
        task = path, callers, seconds, manager.Barrier(processes)
        return sum(pool.starmap(_calls, [task] * processes, chunksize=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=8)
    args = parser.parse_args()
    multiprocessing.set_start_method("spawn")
    import tvm_ext

    with tempfile.TemporaryDirectory() as folder:
        tvm_ext.compile(args.model).save(library := f"{folder}/model.so")
        for clients, path in itertools.product((1, 4), (library, args.model)):
            rate, late = served(path, clients, args.seconds)
            name = "plugin" if path == library else "ONNX Runtime"
            print(f"{clients} clients, {name:13}{rate:7.1f} requests/s, 99% within {late:.1f} ms")
        alone = throughput(library, 1, 1, args.seconds)
        for processes, callers in ((1, 4), (2, 1)):
            share = throughput(library, processes, callers, args.seconds) / alone
            print(f"{processes} processes of {callers} callers: {share:.0%} of one caller")


if __name__ == "__main__":
    main()
