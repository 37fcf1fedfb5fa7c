# %% [markdown]
# # Auto-tune
#
# The default schedules follow rules on shapes and targets. Tuning measures their alternatives on
# your hardware, and writes an ordinary AutoTVM log.

# %%
import os
import pathlib
import tempfile

import matplotlib.pyplot as plt
import numpy as np
import tvm
from tvm import relay
from tvm.contrib.graph_executor import GraphModule

import relay_ops
import tvm_ext

os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # or relay.build downloads tuning logs

x = relay.var("x", shape=(1, 64, 56, 56))
mod = tvm.IRModule.from_expr(relay_ops.max_pool(x, kernel=3, strides=2, padding=1))
target = f"llvm -mcpu={tvm.target.codegen.llvm_get_system_cpu()}"

# %% [markdown]
# ## Tune
#
# Each distinct use of an op is a task. A candidate counts only if its results equal the default's,
# and it has to beat the default in two races. A few trials keep this page quick; for a real model,
# leave `trials` out and let the budget decide.

# %%
folder = tempfile.TemporaryDirectory()
log = pathlib.Path(folder.name, "model.log")

report = tvm_ext.tune(mod, target, log=log, budget_seconds=60, trials=6)
print(report)

# %% [markdown]
# ## Plot the progress
#
# The first trial is the default. It is often the best one too.

# %%
trials = [trial for trial in report.history if trial.us is not None]
for trial in trials:
    print(f"{trial.us:8.1f} us  {trial.knobs}")

seconds, times = [trial.seconds for trial in trials], [trial.us for trial in trials]
figure, panel = plt.subplots(figsize=(7, 3.5), layout="constrained")
panel.plot(seconds, times, "o", label="trial")
panel.step(seconds, np.minimum.accumulate(times), where="post", label="best so far")
panel.axhline(report.rows[0].default_us, color="gray", linestyle=":", label="default")
panel.set(xlabel="seconds of tuning", ylabel="microseconds per run", ylim=(0, None))
panel.legend()
plt.show()

# %% [markdown]
# ## Apply the log
#
# A record serves the shapes and the target that it was tuned for. Anything else keeps its default.

# %%
with tvm_ext.tuning.apply_log(log):
    lib = relay.build(mod, target)
folder.cleanup()

data = np.random.default_rng(0).normal(size=(1, 64, 56, 56)).astype("float32")
executor = GraphModule(lib["default"](tvm.cpu()))
executor.run(x=data)

padded = np.pad(data, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))[:, :, ::2, ::2]
np.testing.assert_array_equal(executor.get_output(0).numpy(), windows.max(axis=(4, 5)))

# %% [markdown]
# Calling `tune` again with the same log resumes the search. From a shell, that is
# `tvm-ext tune model.onnx --log model.log`. [Tuning](../docs/tuning.md) covers stock's tasks, and
# measuring on other machines.
