# %% [markdown]
# # Auto-tune
#
# The defaults follow rules on shapes, and one record of costs for each family of cores. Tuning
# measures their alternatives on your hardware, inside the whole model, and writes an AutoTVM log.

# %%
import pathlib
import tempfile

import numpy as np
import onnx.parser
import onnxruntime

import tvm_ext

model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 20]>
net (float[batch, 32, 28, 28] x) => (float[batch, 96, 14, 14] y) {
    [wide] a = Conv <pads = [1, 1, 1, 1]> (x, w)
    b = Relu (a)
    [strided] y = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (b, v)
}""")
random = np.random.default_rng(0)
for name, shape in {"w": (64, 32, 3, 3), "v": (96, 64, 3, 3)}.items():
    weight = random.standard_normal(shape, "float32") / 20
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
feeds = {"x": random.standard_normal((1, 32, 28, 28), "float32")}

# %% [markdown]
# ## Tune
#
# A trial builds the model with another method, tile or fusion for each layer, and runs it in turns
# with the default, on your inputs. A few trials keep this page quick; for a real model, leave
# `trials` out and let the budget decide.

# %%
folder = tempfile.TemporaryDirectory()
log = pathlib.Path(folder.name, "model.log")

report = tvm_ext.tune(model, log=log, budget_seconds=60, trials=4, inputs=feeds)
print(report)

# %% [markdown]
# ## Plot the progress
#
# The first trial is the default. The others change all layers at once, and each layer keeps only
# what suited it, so the tuned model can be quicker than any trial.

# %%
report.plot(pathlib.Path(folder.name, "trials.png"))  # a notebook shows it too

# %% [markdown]
# ## Apply the log
#
# A record serves the layers and shapes that it was tuned for. Anything else keeps its default.

# %%
tuned = tvm_ext.compile(model, log=log)
folder.cleanup()
print(tuned.profile(feeds))

(wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
np.testing.assert_allclose(tuned(**feeds), wanted, atol=1e-4)

# %% [markdown]
# Calling `tune` again with the same log resumes the search. From a shell, that is
# `tvm-ext tune model.onnx --log model.log --plot trials.png`. [Tuning](../docs/tuning.md) covers
# `relay.build`, other ops, and measuring on other machines.
