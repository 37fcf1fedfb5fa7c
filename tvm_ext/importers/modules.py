"""What the public importers give: a Relay module, translated from the graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from relay_ops.graph.rewriting import Graph
from relay_ops.rewrite import pipeline
from relay_ops.workarounds.simplifier import protect
from topi_ext import compat


def as_relay(graph: Graph, params: Mapping[str, np.ndarray]) -> tuple[Any, dict[str, Any]]:
    """The module and its weights, after the steps of the pipeline that need no target."""
    from relay_ops.hosts.relay.writing import module_of

    graph.fills_buffers = True
    pipeline.optimize(graph, None)
    pipeline.run(graph, [protect])
    return module_of(graph), {name: compat.to_tensor(each) for name, each in params.items()}
