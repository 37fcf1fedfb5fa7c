"""The pipeline: every step between a model as it was imported and the kernels that run it."""

from topi_ext.compat import Target

from . import adopt, constants, copies, pools
from .graph import Graph
from .matching import USER_RULES
from .outputs import separate_outputs


def optimize(graph: Graph, target: Target | None, winograd: bool = True) -> None:
    """Rewrite `graph` for `target`. Without one, only as far as suits any target and any rule."""
    fold_constants(graph)
    if target is not None:
        apply_user_rules(graph)
    if target is None or target.kind.name in ("llvm", "cuda"):
        recognize(graph)
        adopt_stock_ops(graph)
    simplify(graph)
    if graph.fills_buffers:
        separate_outputs(graph)


def fold_constants(graph: Graph) -> None:
    """Compute what depends on no input."""
    graph.rewrite([constants.fold])


def apply_user_rules(graph: Graph) -> None:
    """The rules of `patterns.rewrite` see the model before any other has changed its form."""
    graph.rewrite(USER_RULES.values())


def recognize(graph: Graph) -> None:
    """Find ops in their spelled-out forms."""
    graph.rewrite([pools.find_global_pool])


def adopt_stock_ops(graph: Graph) -> None:
    """Put the plugin's ops in the place of stock's."""
    graph.rewrite(adopt.RULES)


def simplify(graph: Graph) -> None:
    """Drop copies, and share work among pools."""
    shared = [pools.share_max_pools] * graph.flat
    graph.rewrite(
        [constants.fold, *copies.RULES, pools.drop_unit_pool, pools.fold_padding, *shared]
    )
