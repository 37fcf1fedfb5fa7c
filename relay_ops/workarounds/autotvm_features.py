"""Lets AutoTVM's own tools work on the plugin's tasks, where they would raise.

`XGBTuner`'s features of loops must be equally many for all candidates, but a knob here may choose
another kernel. Its features of knobs must be numbers, but logs record words, which outlast a
release. And `extract_from_program` finds no task at all if a stock one has dynamic shapes.
"""

import functools
import zlib
from typing import Any

from tvm import tir, topi
from tvm.autotvm.task import Task, relay_integration
from tvm.autotvm.task.space import ConfigEntity, OtherOptionEntity
from tvm.autotvm.tuner.xgboost_cost_model import XGBoostCostModel

from ..hosts.relay.templates import template_of


def install() -> None:
    """Wrap the functions concerned. For what works in stock, they stay as they are."""
    start, flatten = XGBoostCostModel.__init__, ConfigEntity.get_flatten_feature
    create = relay_integration.create

    @functools.wraps(start)
    def by_knobs(model: Any, task: Task, feature_type: str, *args: Any, **kwargs: Any) -> None:
        start(model, task, "knob" if template_of(task) else feature_type, *args, **kwargs)

    @functools.wraps(flatten)
    def as_numbers(config: ConfigEntity) -> Any:
        entities = {name: _numeric(each) for name, each in config._entity_map.items()}
        return flatten(ConfigEntity(config.index, config.code_hash, entities, []))

    @functools.wraps(create)
    def unless_dynamic(name: str, args: Any, *more: Any, **kwargs: Any) -> Task:
        try:
            return create(name, args, *more, **kwargs)
        except Exception as error:  # stock's templates fail on dynamic extents in many ways
            if is_static(args):
                raise
            raise topi.InvalidShapeError(name) from error  # extraction passes over these

    XGBoostCostModel.__init__, ConfigEntity.get_flatten_feature = by_knobs, as_numbers
    relay_integration.create = unless_dynamic


def is_static(argument: Any) -> bool:
    """Whether the arguments of a stock task hold no dynamic extent."""
    if isinstance(argument, tuple):
        return all(map(is_static, argument))
    return not isinstance(argument, tir.PrimExpr)


def _numeric(entity: Any) -> Any:
    if isinstance(entity, OtherOptionEntity) and isinstance(entity.val, str):
        return OtherOptionEntity(zlib.crc32(entity.val.encode()) % 2**24)  # exact in a float32
    return entity
