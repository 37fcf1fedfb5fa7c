"""`tvm_ext.tune`, here and through a tracker, and TVM's own tuners on the plugin's ops."""

import contextlib
import os
import time

import numpy as np
import pytest
import tvm
from tvm import auto_scheduler, autotvm, meta_schedule, relay, rpc, te
from tvm.autotvm.measure import MeasureErrorNo
from tvm.rpc.tracker import Tracker

import relay_ops
import topi_ext
import tvm_ext
from relay_ops import Type
from tests.executors import as_module, on_graph, on_vm
from tvm_ext.logs.files import Log
from tvm_ext.tuning import apply_log, read_log, sample_inputs
from tvm_ext.tuning.tasks import finding

X = np.random.default_rng(0).standard_normal((1, 4, 8, 8), "float32")
POOLED = X.reshape(1, 4, 4, 2, 4, 2).max((3, 5))
ROWS, OFFSETS = X.reshape(64, 4), np.array([0, 10, 10, 64])
SUMS = np.stack([part.sum(0) for part in np.split(ROWS, OFFSETS[1:-1])])
FEEDS = {"x": X, "rows": ROWS, "offsets": OFFSETS}
OPTIONS = {"budget_seconds": 600, "progress": False}


def pool(x=None):
    return relay.nn.max_pool2d(x or relay.var("x", shape=X.shape), (2, 2), (2, 2))


def sums(dynamic=False):
    rows = relay.var("rows", shape=(relay.Any() if dynamic else 64, 4))
    offsets = relay.var("offsets", shape=(relay.Any() if dynamic else 4,), dtype="int64")
    return relay_ops.sequence_pool(rows, offsets)


def assert_right(outputs):
    np.testing.assert_array_equal(outputs[0], POOLED)
    np.testing.assert_allclose(outputs[1], SUMS, rtol=1e-5, atol=1e-5)


def test_tune_resume_and_apply(tmp_path, capsys):
    mod, log = as_module([pool(), sums(dynamic=True)]), tmp_path / "new" / "model.log"
    first = tvm_ext.tune(mod, "llvm", log=log, budget_seconds=600, trials=2)
    assert "4 trials" in capsys.readouterr().err
    whole = log.read_text()
    log.write_text(whole[:-40])  # as if the run had been killed while it wrote
    second = tvm_ext.tune(mod, "llvm", log=log, trials=3, **OPTIONS)

    assert [len(report.history) for report in (first, second)] == [4, 3]
    assert all(trial.us > 0 for trial in first.history + second.history)
    records = list(autotvm.record.load_from_file(log))
    assert len({(each.task.name, each.config.index) for each, _ in records}) == len(records) == 6
    assert sorted(row.task.split()[:2] for row in second.rows) == [
        ["ext.max_pool.cpu", "float32[1,4,8,8]"],
        ["ext.sequence_pool.cpu", "float32[?,4]"],
    ]
    assert all(row.tuned_us <= row.default_us and row.task in str(second) for row in second.rows)
    with tvm_ext.enabled(), apply_log(log):
        assert_right(on_vm(mod)(FEEDS))


@relay_ops.define_op("test.tuned_copy")
def tuned_copy(data: Type) -> Type:
    return data


@topi_ext.loop_nest(way=("all", "half", "refuse", "crash", "again"))
def schedule_tuned_copy(nest, cpu, data, output, *, way):
    if way == "crash":
        os._exit(1)
    if way == "refuse":
        raise ValueError("no such loop")
    for at in nest.range(data.shape[0] // (2 if way == "half" else 1)):
        output.store(at, data.load(at))


tuned_copy.implement(
    lambda data: te.compute(data.shape, lambda i: data[i]), cpu=schedule_tuned_copy
)


def test_a_wrong_or_broken_candidate_never_wins(tmp_path):
    mod, log = as_module([tuned_copy(relay.var("x", shape=(4096,)))]), tmp_path / "log"
    tvm_ext.tune(mod, "llvm", log=log, **OPTIONS)
    assert {each.config["way"].val: result.error_no for each, result in read_log(log)} == {
        "all": MeasureErrorNo.NO_ERROR,
        "again": MeasureErrorNo.NO_ERROR,
        "half": MeasureErrorNo.WRONG_ANSWER,
        "refuse": MeasureErrorNo.COMPILE_HOST,
        "crash": MeasureErrorNo.RUNTIME_DEVICE,
    }


@pytest.mark.slow
def test_all_tasks_adds_convolutions_and_the_layouts_behind_them(tmp_path):
    # The plugin leaves a convolution of float64 to stock.
    x, identity = relay.var("x", shape=X.shape, dtype="float64"), np.eye(4).reshape(4, 4, 1, 1)
    weight = relay.const(identity, "float64")
    mod = as_module([pool(relay.nn.conv2d(x, weight, channels=4, kernel_size=1))])
    report = tvm_ext.tune(mod, "llvm", log=tmp_path / "log", trials=2, all_tasks=True, **OPTIONS)
    convolution, *pools = (row.task for row in report.rows)
    assert convolution.startswith("conv2d_NCHWc") and not report.skipped
    assert ["layout=NCHW" in each.split() for each in pools] == [False]
    model = tvm_ext.compile(mod, "llvm", log=tmp_path / "log")
    assert model.applied_records == len(report.rows)
    np.testing.assert_array_equal(model(X), POOLED)


def test_layers_of_a_module_are_tuned_in_it_and_serve_relays_build(tmp_path):
    x, identity = relay.var("x", shape=X.shape), np.eye(16, 4, dtype="float32").reshape(16, 4, 1, 1)
    weight = relay.var("w", shape=identity.shape)
    mod = as_module([pool(relay.nn.conv2d(x, weight, channels=16, kernel_size=1))])
    report = tvm_ext.tune(mod, "llvm", {"w": identity}, log=tmp_path / "log", trials=1, **OPTIONS)
    assert [row.task for row in report.rows] == ["conv 4>16 [1,8,8]"] and not report.skipped
    with tvm_ext.enabled(), apply_log(tmp_path / "log") as records:
        relay.build(mod, "llvm", params={"w": identity})
    assert records.applied == records.total == 2  # its method, and whether the pool joins it


def test_the_budget_ends_a_run(tmp_path):
    mod = as_module([pool(), sums()])
    report = tvm_ext.tune(mod, "llvm", log=tmp_path / "log", budget_seconds=1e-3, progress=False)
    assert len(report.history) == len(report.rows) == 1
    assert list(report.skipped.values()) == ["the budget ran out before its turn"]


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("llvm", {"budget_seconds": 0}, "budget_seconds must be positive"),
        ("llvm", {"trials": 0}, "trials must be positive"),
        ("llvm", {"tracker": "127.0.0.1:board"}, "tracker must be HOST:PORT:KEY"),
        ("llvm -mtriple=armv7l-linux-gnueabihf", {}, "cannot run .*; give the tracker"),
    ],
)
def test_bad_arguments(target, options, message, tmp_path):
    with pytest.raises(ValueError, match=f"tune: .*{message}"):
        tvm_ext.tune(as_module([pool()]), target, log=tmp_path / "log", **OPTIONS | options)


def test_samples_are_valid_and_uneven():
    ids, offsets = (relay.var(n, shape=(s,), dtype="int32") for n, s in [("i", 900), ("o", 101)])
    bags = relay_ops.embedding_bag(relay.var("table", shape=(50, 8)), ids, offsets)
    (task,) = finding.plugin_tasks(as_module([bags]), tvm.target.Target("llvm"))
    _, ids, offsets, output = sample_inputs(task)
    lengths = np.diff(offsets)
    assert (offsets[0], offsets[-1], ids.min(), ids.max()) == (0, 900, 0, 49)
    assert lengths.min() == 0 and lengths.max() > 3 * lengths.mean() and output.shape == (100, 8)


def test_a_dynamic_recommender_has_tasks_of_realistic_size():
    ids, offsets = (relay.var(name, shape=(relay.Any(),), dtype="int64") for name in "io")
    table, weight = (relay.const(np.ones((rows, 16), "float32")) for rows in (50, 8))
    mod = as_module([relay.nn.dense(relay_ops.embedding_bag(table, ids, offsets), weight)])
    (task,) = autotvm.task.extract_from_program(mod, {}, "llvm")
    assert [each.shape for each in sample_inputs(task)] == [(50, 16), (4096,), (257,), (256, 16)]
    assert finding.stock_tasks(mod, tvm.target.Target("llvm")) == []


def test_a_stack_of_bags_is_tuned_on_valid_inputs():
    ids, offsets = (relay.var(name, shape=(relay.Any(),), dtype="int64") for name in "io")
    tables = [relay.const(np.ones((rows, 4), "float32")) for rows in (50, 3)]
    bags = [relay_ops.embedding_bag(table, ids, offsets) for table in tables]
    mod = as_module([relay.concatenate([relay.var("x", shape=(relay.Any(), 2)), *bags], 1)])
    (task,) = finding.plugin_tasks(mod, tvm.target.Target("llvm"))
    x, _, many, edges, _, few, _, output = sample_inputs(task)
    assert (x.shape, output.shape) == ((256, 2), (256, 10))
    assert (many.max(), few.max(), edges[-1]) == (49, 2, 4096)


@pytest.fixture(scope="module")
def tracker():
    running = Tracker("127.0.0.1", 19190, 19990, silent=True)
    yield running
    running.terminate()


@contextlib.contextmanager
def servers(tracker, key, count):
    address = "127.0.0.1", tracker.port
    started = [
        rpc.Server("127.0.0.1", 19190, 19990, key=key, tracker_addr=address, silent=True)
        for _ in range(count)
    ]
    try:
        while str(rpc.connect_tracker(*address).summary()).count(f"server:{key}") < count:
            time.sleep(0.1)
        yield started
    finally:
        for server in started:
            server.terminate()


@pytest.mark.slow
def test_a_tracker_with_two_servers_of_which_one_dies(tracker, tmp_path, monkeypatch):
    def append(log, record, write=Log.append):
        write(log, record)
        if len(log.records) == 2:  # the other server is in the middle of a trial, or about to be
            pair[0].terminate()

    monkeypatch.setattr(Log, "append", append)
    mod, where = as_module([pool(), sums()]), f"127.0.0.1:{tracker.port}"
    options = OPTIONS | {"log": tmp_path / "log", "trials": 3}
    with servers(tracker, "board", 2) as pair:
        report = tvm_ext.tune(mod, "llvm", tracker=f"{where}:board", **options)
    assert [trial.error for trial in report.history] == [""] * 6
    with pytest.raises(ConnectionError, match="has no server with the key 'other'"):
        tvm_ext.tune(mod, "llvm", tracker=f"{where}:other", **options)


@pytest.mark.slow
def test_stock_autotvm(tracker, tmp_path):
    mod, log = as_module([pool(), sums()]), str(tmp_path / "log")
    assert len(autotvm.task.extract_from_program(mod, {}, "llvm")) == 1
    with tvm_ext.enabled():
        found = autotvm.task.extract_from_program(mod, {}, "llvm")
    assert sorted(task.name for task in found) == ["ext.max_pool.cpu", "ext.sequence_pool.cpu"]
    builder = autotvm.LocalBuilder(timeout=300, n_parallel=1)
    runner = autotvm.RPCRunner("stock", "127.0.0.1", tracker.port, timeout=300, n_parallel=1)
    with servers(tracker, "stock", 1):
        for task in found:
            with pytest.warns(RuntimeWarning, match="fixed input"):
                runner.ref_input = sample_inputs(task)
            autotvm.tuner.RandomTuner(task).tune(
                2,
                autotvm.measure_option(builder, runner),
                None,
                [autotvm.callback.log_to_file(log)],
            )
    assert [result.error_no for _, result in read_log(log)] == [0] * 4
    with tvm_ext.enabled(), autotvm.apply_history_best(log):
        assert_right(on_graph(mod)(FEEDS))


def test_xgboost_learns_which_method_is_best():
    with tvm_ext.enabled():
        (task,) = autotvm.task.extract_from_program(as_module([pool()]), {}, "llvm")
    model = autotvm.tuner.XGBTuner(task, loss_type="reg", num_threads=1).cost_model
    candidates = np.arange(len(task.config_space))
    staged = np.array([task.config_space.get(i)["method"].val == "staged" for i in candidates])
    model.fit(candidates[::3], 1.0 + staged[::3], 4)
    predicted = model.predict(candidates)
    assert predicted[staged].min() > predicted[~staged].max()


def model_for_searches():
    return as_module([relay_ops.max_pool(relay.var("x", shape=X.shape), 2, 2), sums()])


def run(library):
    executor = tvm.contrib.graph_executor.GraphModule(library["default"](tvm.cpu()))
    executor.run(**FEEDS)
    assert_right([executor.get_output(i).numpy() for i in range(2)])
    with pytest.raises(tvm.TVMError, match="sequence_pool: offsets"):
        executor.run(offsets=OFFSETS[::-1].copy())


def test_auto_scheduler(tmp_path):
    mod, log = model_for_searches(), str(tmp_path / "log")
    (task,), _ = auto_scheduler.extract_tasks(mod, {}, "llvm")
    small = {"sample_init_min_population": 2, "evolutionary_search_population": 8}
    options = auto_scheduler.TuningOptions(
        num_measure_trials=2,
        builder=auto_scheduler.LocalBuilder(timeout=300, n_parallel=1),
        runner=auto_scheduler.LocalRunner(timeout=300, min_repeat_ms=1),
        measure_callbacks=[auto_scheduler.RecordToFile(log)],
        verbose=0,
    )
    task.tune(options, auto_scheduler.SketchPolicy(task, params=small, verbose=0))
    assert [result.error_no for _, result in auto_scheduler.load_records(log)] == [0, 0]
    context = tvm.transform.PassContext(3, config={"relay.backend.use_auto_scheduler": True})
    with auto_scheduler.ApplyHistoryBest(log), context:
        run(relay.build(mod, "llvm"))


@pytest.mark.slow  # it takes a minute to load its tensor intrinsics
def test_meta_schedule(tmp_path):
    mod, target = model_for_searches(), tvm.target.Target("llvm -num-cores=1")
    database = meta_schedule.relay_integration.tune_relay(
        *(mod, {}, target, str(tmp_path)),
        max_trials_global=2,
        num_trials_per_iter=2,
        builder=meta_schedule.builder.LocalBuilder(max_workers=1, timeout_sec=300),
        runner=meta_schedule.runner.LocalRunner(timeout_sec=300),
        cost_model="random",
        strategy="replay-trace",
        num_tuning_cores=1,
    )
    seconds = [float(record.run_secs[0]) for record in database.get_all_tuning_records()]
    assert len(seconds) == 2 and max(seconds) < 1e9  # which stands for a failure
    run(meta_schedule.relay_integration.compile_relay(database, mod, target, {}))
