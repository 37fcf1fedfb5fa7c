"""A model among threads and processes, and builds that are cut short."""

import concurrent.futures
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import tvm_ext
from tests.onnx_models import floats, parse
from tvm_ext import cores

TEXT = "g (float[n,256] x) => (float[n,512] y) { y = MatMul (x, w) }"
X, WEIGHT = floats(300, 256), floats(256, 512)
PRELUDE = f"""
import os, sys, time, numpy as np, tvm_ext
from tests.onnx_models import floats, parse
x, weight, text, path = floats(300, 256), floats(256, 512), {TEXT!r}, sys.argv[1]
def check(model):
    np.testing.assert_allclose(model(x), x @ weight, atol=1e-3)
def workers():
    tasks = map(int, os.listdir("/proc/self/task"))
    return [t for t in tasks if open(f"/proc/self/task/{{t}}/comm").read().strip() == "tvm-ext"]
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "model.so"
    tvm_ext.compile(parse(TEXT, w=WEIGHT)).save(path)
    return path


@pytest.fixture
def start(request, library, tmp_path):
    """Starts a script in a process of its own, whose temporary files go to `tmp_path`."""

    def started(script, **settings):
        settings = os.environ | settings | {"TMPDIR": str(tmp_path)}
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), library]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            command, env=settings, cwd=request.config.rootpath, text=True, **pipes
        )
        request.addfinalizer(process.kill)
        return process

    return started


def output_of(process):
    output, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (0, "")
    return output.strip()


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({}, 4),
        ({"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/cpu.max": "250000 100000"}, 2),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "max 100000"}, 4),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "20000 100000"}, 1),
        (
            {
                "proc/self/cgroup": "3:cpu,cpuacct:/\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "300000\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            3,
        ),
        (
            {f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": "0,2" for n in (0, 2)},
            3,
        ),
    ],
)
def test_the_default_is_the_physical_cores_within_the_quota(files, count, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    monkeypatch.delenv("TVM_NUM_THREADS")
    assert cores.thread_count() == count
    monkeypatch.setenv("TVM_NUM_THREADS", "7")
    assert (cores.thread_count(), cores.thread_count(2)) == (7, 2)


@pytest.mark.parametrize("threads", [0, -1, 1.5, True, "2", 513])
def test_a_wrong_count_is_refused(library, threads):
    with pytest.raises(ValueError, match="threads must be a whole number"):
        tvm_ext.load(library, threads)


def test_results_depend_neither_on_threads_nor_on_other_callers(library):
    models = [tvm_ext.load(library, count) for count in (1, 2, 3, 7)]
    assert [each.threads for each in models] == [1, 2, 3, 7]
    with concurrent.futures.ThreadPoolExecutor(4) as callers:
        first, *others = callers.map(lambda model: model(X), models * 20)
    np.testing.assert_allclose(first, X @ WEIGHT, atol=1e-3)
    assert all((each == first).all() for each in others)


def test_callers_share_workers_that_sleep_and_start_anew_after_a_fork(start):
    script = """
    import threading
    os.sched_setaffinity(0, allowed := {min(os.sched_getaffinity(0))})
    model = tvm_ext.load(path, threads=3)
    for _ in range(5):
        (caller := threading.Thread(target=check, args=[model])).start()
        caller.join()
    time.sleep(0.2)
    assert [os.sched_getaffinity(each) for each in workers()] == [allowed] * 2
    assert all(open(f"/proc/self/task/{each}/stat").read().split()[2] == "S" for each in workers())
    if not (child := os.fork()):
        check(model)
        time.sleep(0.2)
        os._exit(len(workers()))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert output_of(start(script)) == "2"


def test_a_pickle_that_comes_again_is_loaded_once(start, library, tmp_path_factory):
    path = tmp_path_factory.mktemp("pickle") / "model.pickle"
    path.write_bytes(pickle.dumps(tvm_ext.load(library, threads=3)))
    script = f"""
    import pickle
    models = [pickle.loads(open({str(path)!r}, "rb").read()) for _ in range(4)]
    check(models[-1])
    mapped = {{line.split()[4] for line in open("/proc/self/maps") if "tvm-ext-library" in line}}
    print(len(mapped), models[-1].threads)
    """
    assert output_of(start(script, PATH="")) == "1 3"


def test_processes_share_the_pages_of_one_library(start):
    script = """
    model = tvm_ext.load(path)
    lines = [line for line in open("/proc/self/maps") if "tvm-ext-library" in line]
    print(lines[0].split()[4], flush=True)
    sys.stdin.read()
    check(model)
    """
    processes = [start(script) for _ in range(2)]
    (inode,) = {int(each.stdout.readline()) for each in processes}
    assert inode and [output_of(each) for each in processes] == ["", ""]


def test_ctrl_c_leaves_no_worker_and_no_file(start, tmp_path, tmp_path_factory):
    script = """
    import signal
    from topi_ext import compat
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    compat.build = lambda *_: (print(os.getpid(), flush=True), time.sleep(1000))
    try:
        tvm_ext.compile(parse(text, w=weight))
    except KeyboardInterrupt:
        print("interrupted")
    """
    process = start(script, TVM_EXT_CACHE=str(tmp_path_factory.mktemp("cache")))
    worker = int(process.stdout.readline())
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert output_of(process).endswith("interrupted")
    assert not Path(f"/proc/{worker}").exists() and not list(tmp_path.glob("[!.]*"))


def test_a_full_disk_is_an_error_and_a_good_build_prints_nothing(start, tmp_path_factory):
    script = """
    import resource
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    for size in (1000, 100_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
        try:
            tvm_ext.compile(parse(text, w=weight))
        except OSError as error:
            print(error.errno)
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    check(tvm_ext.compile(parse(text, w=weight)))
    """
    process = start(script, TVM_EXT_CACHE=str(tmp_path_factory.mktemp("cache")))
    assert output_of(process).split() == ["27", "27"]


@pytest.mark.parametrize("missing", [1, 30, 1000])
def test_a_library_without_its_last_bytes_is_refused(library, tmp_path, missing):
    (tmp_path / "cut.so").write_bytes(library.read_bytes()[:-missing])
    with pytest.raises(ValueError, match="truncated"):
        tvm_ext.load(tmp_path / "cut.so")


def test_large_tensors_are_neither_copied_nor_shared():
    text = """g (float[n,256] x) => (float[n,256] y, float[?] flat, float[n,256] same)
    <int64[1] all = {-1}> { y = Neg (x)  flat = Reshape (y, all)  same = Identity (x) }"""
    model, space = tvm_ext.compile(parse(text)), np.empty(X.size + 16, "float32")
    x = space[(4 - space.ctypes.data) % 64 // 4 :][: X.size].reshape(X.shape)
    x[...] = X
    first, second = model(x), model(x * 2)
    x[...] = 0
    assert not first[0].flags.owndata
    np.testing.assert_array_equal(np.concatenate(first, None), np.concatenate([-X, -X, X], None))
    arrays = [x, *first, *second]
    assert sum(np.shares_memory(a, b) for a in arrays for b in arrays) == len(arrays)
