"""Settings that every test needs."""

import contextlib
import gc
import importlib.util
import os
import sys

import pytest

from tests import rotation

os.environ["TOPHUB_LOCATION"] = "NONE"  # or relay.build downloads tuning logs
os.environ.setdefault("TVM_NUM_THREADS", "2")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # or NumPy and PyTorch spin on another test's core
os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", "1000")  # a profiler waits for idle workers
pytest.register_assert_rewrite("tests.served")


def pytest_collection_modifyitems(config, items):
    if config.option.markexpr or any("::" in each for each in config.args):
        return
    slow = [item.nodeid for item in items if item.get_closest_marker("slow")]
    waiting = rotation.waiting(slow, rotation.this_turn(config.rootpath))
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid in waiting])
    items[:] = [item for item in items if item.nodeid not in waiting]


def pytest_collection_finish():
    """A build makes millions of objects, and each full collection would walk PyTorch's again."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_terminal_summary(terminalreporter, config):
    if not config.option.markexpr:
        terminalreporter.line(f"slow tests: TVM_EXT_TURN={rotation.this_turn(config.rootpath)}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A back end that is skipped is a back end that is not tested."""
    report = yield
    if report.skipped and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"only GPU tests may skip: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def rules_end_with_their_test():
    yield
    if matching := sys.modules.get("relay_ops.graph.matching"):
        matching.USER_RULES.clear()


@pytest.fixture(autouse=True, scope="session")
def folding_reuses_its_kernels():
    """As under `compile`, so that the many builds for a VM are quick."""
    with contextlib.ExitStack() as stack:
        if importlib.util.find_spec("tvm.relay"):
            from relay_ops.workarounds.repeated_folding import reusing_kernels

            stack.enter_context(reusing_kernels())
        yield
