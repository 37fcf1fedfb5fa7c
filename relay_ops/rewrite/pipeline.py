"""The pipeline: every step between a model as it was imported and the kernels that run it."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tvm

from topi_ext.compat import Target, target_option
from topi_ext.conv.methods import USUAL, Allowed
from topi_ext.targets.cpu import Cpu

from ..graph.matching import USER_RULES
from ..graph.rewriting import Graph
from ..packing import absorbing, chains, finishing, integers, narrow, pending, planes
from . import (
    activations,
    adopt,
    attention,
    bags,
    constants,
    copies,
    decoders,
    halves,
    layers,
    norms,
    pools,
    quantized,
    roundings,
    shapes,
    transposes,
)
from .outputs import separate_outputs
from .unread import padding, picks

#: What keeps a graph tidy while other rules change it.
_TIDY = (constants.fold, shapes.merge_reshapes, transposes.merge)


Step = Callable[[Graph], None]


def steps_for(target: Target | None, allowed: Allowed, own_host: bool = False) -> list[Step]:
    """The pipeline for `target`. Without one, only as far as suits any target and any rule.

    With `own_host` the graph is built as it is, so an extent that depends on data costs little.
    """
    steps: list[Step] = [fold_constants, widen_norms]
    if target is not None:
        steps += [apply_user_rules]
    if target is None or target.kind.name in ("llvm", "cuda"):
        steps += [adopt_pools_and_copies]
    if takes_layers(target, "cuda"):
        steps += [
            recognize,
            adopt_layers_on_gpu,
            make_channels_last,
            fuse_attention,
            _given(drop_unread_rows, may_pack=False),
            absorb_operands,
        ]
    if takes_layers(target, "llvm"):
        cpu = Cpu.of(target)
        steps += [
            halves.widen_model,
            recognize,
            adopt_layers,
            _given(keep_integers, cpu=cpu),
            make_channels_last,
            fuse_attention,
            _given(drop_unread_rows, may_pack=own_host),
            _given(pack_layers, cpu=cpu, allowed=allowed),
            carry_out_copies,
        ]
    return [*steps, keep_roundings, separate_outputs]


def _given(step: Callable[..., None], **settings: Any) -> Step:
    return functools.wraps(step)(functools.partial(step, **settings))


def run(
    graph: Graph, steps: Sequence[Step], watch: Callable[[str, Graph], None] = lambda *_: None
) -> None:
    """Apply `steps`, also within branches and loops. `watch` sees the graph after each."""

    def apply(step: Step, each: Graph) -> None:
        for inner in each.subgraphs():
            apply(step, inner)
        step(each)

    with graph.scope():
        for step in steps:
            apply(step, graph)
            watch(step.__name__, graph)


def optimize(graph: Graph, target: Target | None, allowed: Allowed = USUAL) -> None:
    """Run the pipeline for `target` on `graph`."""
    with target or contextlib.nullcontext():
        run(graph, steps_for(target, allowed))


def takes_layers(target: Target | None, kind: str) -> bool:
    """False where layers stay stock's: on other hardware, for a library or a searched schedule."""
    settings = tvm.transform.PassContext.current().config
    searched = any(
        settings.get(f"relay.backend.use_{each}") for each in ("auto_scheduler", "meta_schedule")
    )
    if target is None or target.kind.name != kind:
        return False
    return not (target_option(target, "libs") or searched)


def fold_constants(graph: Graph) -> None:
    """Compute what depends on no input, and follow what depends on shapes alone."""
    graph.rewrite([constants.fold, layers.drop_no_op, *shapes.RULES])


def widen_norms(graph: Graph) -> None:
    """A norm that is spelled out in float16 takes its squares and sums in float32."""
    graph.rewrite([constants.fold, *halves.RULES])


def apply_user_rules(graph: Graph) -> None:
    """The rules of `patterns.rewrite` see the model before any other has changed its form."""
    graph.rewrite(USER_RULES.values())


def adopt_pools_and_copies(graph: Graph) -> None:
    """Put the plugin's ops in the place of stock's; drop copies, and share work among pools."""
    simpler = [*copies.RULES, pools.drop_unit_pool, pools.fold_padding]
    shared = [pools.share_max_pools] if graph.flat else []
    graph.rewrite([constants.fold, *shapes.RULES, *adopt.RULES, *simpler, *shared])
    graph.rewrite([pools.find_global_pool])


def recognize(graph: Graph) -> None:
    """Find ops in their spelled-out forms, the larger forms first."""
    graph.rewrite([norms.find_layer_norm, norms.find_softmax, activations.finding_gated()])
    graph.rewrite([norms.find_rms_norm, activations.find_hard_sigmoid, transposes.find_shuffle])
    graph.rewrite([activations.adopt_plain, decoders.find_rotary, *decoders.IN_PLACE])


def adopt_layers(graph: Graph) -> None:
    """Convolutions, products, norms and resizes become the plugin's."""
    graph.rewrite([*_TIDY, *layers.RULES, norms.adopt])


def adopt_layers_on_gpu(graph: Graph) -> None:
    """As `adopt_layers`, in any dtype. Weights in blocks stay narrow."""
    graph.rewrite([*_TIDY, *layers.ON_GPU, norms.adopt, halves.narrow_softmax])
    graph.rewrite([*_TIDY, quantized.keep_blocks])
    graph.rewrite([*_TIDY, quantized.fold_weights])


def absorb_operands(graph: Graph) -> None:
    """On a GPU, kernels read transpositions in place, and a norm adds its residual."""
    graph.rewrite([*_TIDY, transposes.drop_unit, attention.read_in_place, *decoders.IN_PLACE])
    graph.rewrite([layers.read_any_transposed, norms.absorb_residual])


def keep_integers(graph: Graph, cpu: Cpu) -> None:
    """Layers on quantized operands multiply the integers, and these stay narrow in between."""
    graph.rewrite([*_TIDY, quantized.in_dtype(cpu.dot_bytes or "uint8"), quantized.keep_narrow])
    graph.rewrite([*_TIDY, *integers.starting(cpu)])
    graph.rewrite([*_TIDY, quantized.keep_blocks])
    graph.rewrite([*_TIDY, quantized.fold_weights])


def make_channels_last(graph: Graph) -> None:
    """Move transpositions down until they cancel, or can go no further.

    Norms then meet their weights, and pools the convolutions that they may pass.
    """
    graph.rewrite([*_TIDY, *transposes.SINKING])
    graph.rewrite([*_TIDY, norms.absorb_weights, transposes.precede_upsampling])
    graph.rewrite([pools.pool_before_mixing])


def fuse_attention(graph: Graph) -> None:
    """One op for both products and the softmax, with no transposition around it."""
    graph.rewrite(
        [
            *_TIDY,
            attention.find,
            attention.read_in_place,
            attention.merge_heads,
            transposes.pass_reshape,
        ]
    )
    attention.explain(graph)


def drop_unread_rows(graph: Graph, may_pack: bool) -> None:
    """Slices and gathers move up, and a padded batch is packed."""
    graph.rewrite([*_TIDY, picks.move_up])
    if may_pack and graph.flat:
        padding.pack_padding(graph)


def pack_layers(graph: Graph, cpu: Cpu, allowed: Allowed) -> None:
    """Each layer with constant weights takes in its neighbours, gets a method, and is packed."""
    epilogues = [
        absorbing.epilogue,
        absorbing.activation,
        absorbing.before_reshape,
        *integers.ABSORBING,
    ]
    graph.rewrite([*_TIDY, transposes.drop_unit, pending.start, narrow.starting(cpu), *epilogues])
    if graph.flat:
        absorbing.merge_siblings(graph)
    prologues = [absorbing.padding, absorbing.prologue, absorbing.in_place, chains.pool_of_parts]
    graph.rewrite(
        [*_TIDY, *prologues, attention.read_in_place, *decoders.IN_PLACE, norms.absorb_residual]
    )
    graph.rewrite([absorbing.idle_taps])
    chains.choose_methods(graph, cpu, allowed)
    graph.rewrite([*_TIDY, transposes.drop_unit, planes.keeping(cpu)])
    graph.rewrite([chains.joining(cpu)])
    finishing.pack_all(graph, cpu)


def carry_out_copies(graph: Graph) -> None:
    """What no kernel can read in place is copied in vectors."""
    graph.rewrite([layers.read_transposed, bags.stack])
    graph.rewrite([transposes.carry_out, copies.carry_out_concat])


def keep_roundings(graph: Graph) -> None:
    """Undo the shortcuts of kernels and of TVM, where those would change a result."""
    graph.rewrite([roundings.divide_sum, roundings.keep_difference, roundings.round_product])
