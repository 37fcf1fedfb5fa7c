# %% [markdown]
# # Speed up a pretrained model
#
# We download a sentence encoder, compile it, check it against ONNX Runtime, see where its time
# goes, and save it as a library. The download is 90 MB.

# %%
import pathlib
import tempfile
import timeit

import matplotlib.pyplot as plt
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from transformers import PreTrainedTokenizerFast

import tvm_ext

repository = "Xenova/all-MiniLM-L6-v2"
path = hf_hub_download(repository, "onnx/model.onnx")
tokenizer = PreTrainedTokenizerFast(
    tokenizer_file=hf_hub_download(repository, "tokenizer.json"), pad_token="[PAD]"
)

# %% [markdown]
# ## Compile
#
# The default target is this CPU, and nothing needs tuning. The file leaves the batch and the length
# open, and so does the compiled model. `shapes={"batch_size": 1}` would fix one of them.

# %%
model = tvm_ext.compile(path)
print(model.inputs, model.outputs, sep="\n")

# %% [markdown]
# ## Call it
#
# A sentence's vector is the mean of its tokens'. The first two sentences share no word, yet are
# the closest pair.

# %%
texts = ["The cat is asleep.", "A kitten takes a nap", "Interest rates rose again in March."]
feeds = dict(tokenizer(texts, padding=True, return_token_type_ids=True, return_tensors="np"))
tokens = model(**feeds)

vectors = (tokens * feeds["attention_mask"][..., None]).sum(1)
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
similarity = vectors @ vectors.T
print(similarity.round(2))
assert similarity[0, 1] > similarity[:2, 2].max()

# %% [markdown]
# ## Compare with ONNX Runtime
#
# Each engine is timed in one stretch: idle threads spin for a while, and would slow the other.


# %%
def milliseconds(run):
    return min(timeit.repeat(run, number=1, repeat=100)) * 1e3


print(f"tvm-ext       {milliseconds(lambda: model.run(feeds)):.2f} ms")
session = onnxruntime.InferenceSession(path)
print(f"ONNX Runtime  {milliseconds(lambda: session.run(None, feeds)):.2f} ms")
np.testing.assert_allclose(tokens, session.run(None, feeds)[0], atol=1e-4)

# %% [markdown]
# ## See where the time goes
#
# Each row is a kernel, with the model's layers that it computes. The three projections of an
# attention are one product, and a GELU is part of the product ahead of it.

# %%
profile = model.profile(feeds)
print(profile)

by_ops = {}
for row in profile.rows:
    name = " + ".join(row.ops)[:40]
    by_ops[name] = by_ops.get(name, 0) + row.us
names = sorted(by_ops, key=by_ops.get)[-6:]
figure, panel = plt.subplots(figsize=(7, 2.5), layout="constrained")
panel.barh(names, [by_ops[name] for name in names])
panel.set_xlabel("microseconds")
plt.show()

# %% [markdown]
# ## Save it
#
# One file holds the code and the weights.

# %%
with tempfile.TemporaryDirectory() as folder:
    model.save(library := pathlib.Path(folder, "encoder.so"))
    np.testing.assert_array_equal(tvm_ext.load(library)(**feeds), tokens)

# %% [markdown]
# [Serving](../docs/serving.md) has the rest. In a build of your own, put `relay.build` inside
# `with tvm_ext.enabled():` to get the same kernels. From a shell, `tvm-ext run model.onnx` makes
# the comparison and the profile.
