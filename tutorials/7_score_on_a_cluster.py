# %% [markdown]
# # Score a data set on a Dask cluster
#
# A compiled model pickles, so it goes to a worker like any other argument. The worker loads it
# once, however many tasks bring it, and needs no compiler. Workers on one machine share its
# weights' pages. The same code works with Ray, `multiprocessing` and `concurrent.futures`.

# %%
import numpy as np
import onnx.parser
from dask.distributed import Client, LocalCluster

import tvm_ext

random = np.random.default_rng(0)
hidden, last = (random.standard_normal(shape, "float32") / 8 for shape in ((64, 256), (256, 10)))


def build():
    source = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 20]>
    scorer (float[rows, 64] x) => (float[rows, 10] y) {
        a = MatMul (x, hidden)  b = Relu (a)  c = MatMul (b, last)  y = Softmax (c)
    }""")
    weights = {"hidden": hidden, "last": last}
    source.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    # The cluster already has a task for each core.
    return tvm_ext.compile(source, threads=1)


# %% [markdown]
# A model is built for this CPU. If some workers have an older one, name the oldest in `target=`; a
# worker that lacks an instruction says so.
#
# Each task reads one part of the data. Here it makes one up, and parts differ in size.


# %%
def read(part):
    return np.random.default_rng(part).standard_normal((1000 + 100 * part, 64), "float32")


def score(part, model):
    return model(read(part)).argmax(axis=1)


# %% [markdown]
# `scatter` sends the model to each worker once. For a real cluster, give `Client` the address of
# its scheduler. Pickles run code when they are loaded, so keep the cluster to a network that you
# trust; this one listens on loopback only.

# %%
if __name__ == "__main__":  # workers import this script
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        with Client(cluster) as client:
            model = client.scatter(build(), broadcast=True)
            labels = np.concatenate(client.gather(client.map(score, range(16), model=model)))

    rows = np.concatenate([read(part) for part in range(16)])
    agreement = np.mean(labels == (np.maximum(rows @ hidden, 0) @ last).argmax(axis=1))
    print(f"{len(labels)} rows scored; {agreement:.2%} agree with NumPy")
    assert agreement > 0.999
