# %% [markdown]
# # Ragged data: a text classifier without padding
#
# Sentences differ in length. Padding them to the longest wastes work, and needs masks to keep the
# padding out of the results. A ragged tensor instead stores all words in a row, with offsets that
# say where each sentence starts. Paddle calls those offsets LoD.

# %%
import os

import matplotlib.pyplot as plt
import numpy as np
import tvm
from tvm import relay

import relay_ops
import tvm_ext
from relay_ops import Ragged

os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # or relay.build downloads tuning logs

texts = [
    "good",
    "the plot was dull and the acting was bad",
    "",
    "a great cast in a good film",
    "awful film",
]
vocabulary = sorted({word for text in texts for word in text.split()})


def encode(texts):
    ids = [[vocabulary.index(word) for word in text.split()] for text in texts]
    return Ragged.from_list(ids, dtype="int64")


batch = encode(texts)
print("ids    ", batch.data)
print("offsets", batch.offsets[0])

# %%
(lengths,) = batch.lengths()
figure, panel = plt.subplots(figsize=(7, 2.5), layout="constrained")
panel.barh(range(len(texts)), max(lengths), color="lightgray", label="padding, not stored")
panel.barh(range(len(texts)), lengths, label="words")
panel.set(xlabel="position", ylabel="sentence")
panel.invert_yaxis()
figure.legend(loc="outside upper center", ncols=2)
plt.show()

# %% [markdown]
# ## The model
#
# Each word has two numbers: a sentiment, and a score that says how much attention it deserves. A
# sentence's sentiment is the mean of its words', weighted by the softmax of their scores. We set
# the weights directly, so that there is nothing to train.

# %%
sentiment = {"good": 2, "great": 3, "dull": -1, "bad": -2, "awful": -3}
table = np.float32([[sentiment.get(word, 0), 4 * (word in sentiment)] for word in vocabulary])

ids = relay.var("words", shape=(relay.Any(),), dtype="int64")
offsets = relay.var("words.lod0", shape=(relay.Any(),), dtype="int64")
words = Ragged(ids, offsets)

vectors = relay_ops.embedding(relay.const(table), words)
values, scores = relay_ops.split(vectors, 2, axis=1)

# %% [markdown]
# A split off axis 0 leaves every row in place, so both parts keep the offsets. So do a softmax and
# a product. A pool gives one row per sentence, which is a plain tensor again.

# %%
assert values.offsets == scores.offsets == words.offsets

pooled = relay_ops.sequence_pool(values * relay_ops.sequence_softmax(scores), "sum")
positive = relay.sigmoid(pooled)

# %% [markdown]
# ## Guard an empty batch
#
# The ragged ops accept empty sentences and empty batches. A statistic over the batch does not: the
# mean of nothing is 0 / 0. `is_empty` gives a condition for `relay.If`.

# %%
count = relay.cast(relay.ndarray_size(positive), "float32")
mood = relay.If(relay_ops.is_empty(positive), relay.const(0.5), relay.sum(positive) / count)

mod = tvm.IRModule.from_expr(relay.Function([ids, offsets], relay.Tuple([positive, mood])))
vm = tvm.runtime.vm.VirtualMachine(relay.vm.compile(mod, "llvm"), tvm.cpu())

# %% [markdown]
# ## Run it
#
# One compiled model serves any number of sentences, of any lengths.

# %%
chances, mean = (each.numpy() for each in vm.run(**batch.feed("words")))
for text, (chance,) in zip(texts, chances, strict=True):
    print(f"{chance:4.0%} positive: {text!r}")
assert np.sign(chances.ravel() - 0.5).tolist() == [1, -1, 0, 1, -1]
assert np.isclose(mean, chances.mean())

chances, mean = (each.numpy() for each in vm.run(**encode([]).feed("words")))
assert chances.shape == (0, 1) and mean == 0.5

# %% [markdown]
# Bad ids and offsets raise before anything is read, and the machine stays usable.

# %%
try:
    vm.run(np.int64([0, 1000]), np.int64([0, 2]))
except tvm.TVMError as error:
    print(str(error).splitlines()[-1])

# %% [markdown]
# ## Attention without padding
#
# On ragged values, each word attends to the words of its own sentence. No mask is needed, and a
# batch costs only the words that it has. Here are two heads of four numbers each.

# %%
features = np.random.default_rng(0).normal(size=(len(vocabulary), 8)).astype("float32")
x = relay_ops.embedding(relay.const(features), words)
attended = relay_ops.layer_norm(x + relay_ops.attention(x, x, x, heads=2))
encoder = tvm_ext.compile(relay.Function([ids, offsets], attended.data))

together = encoder(words=batch)
alone = np.concatenate([encoder(words=encode([text])) for text in texts])
np.testing.assert_allclose(together, alone, atol=1e-6)  # no sentence saw another

# %% [markdown]
# [Ragged tensors](../docs/ragged.md) lists all the ops.
