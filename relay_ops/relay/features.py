"""Lets `XGBTuner` model the plugin's tasks, on which it would raise for two reasons.

Its features of loops must be equally many for all candidates, but a knob here may choose another
kernel. Its features of knobs must be numbers, but logs record words, which outlast a release.
"""

import functools
import zlib
from typing import Any

from tvm.autotvm.task import Task
from tvm.autotvm.task.space import ConfigEntity, OtherOptionEntity
from tvm.autotvm.tuner.xgboost_cost_model import XGBoostCostModel

from .templates import template_of


def install() -> None:
    """Wrap the two methods concerned. For what works in stock, they stay as they are."""
    start, flatten = XGBoostCostModel.__init__, ConfigEntity.get_flatten_feature

    @functools.wraps(start)
    def by_knobs(model: Any, task: Task, feature_type: str, *args: Any, **kwargs: Any) -> None:
        start(model, task, "knob" if template_of(task) else feature_type, *args, **kwargs)

    @functools.wraps(flatten)
    def as_numbers(config: ConfigEntity) -> Any:
        entities = {name: _numeric(each) for name, each in config._entity_map.items()}
        return flatten(ConfigEntity(config.index, config.code_hash, entities, []))

    XGBoostCostModel.__init__, ConfigEntity.get_flatten_feature = by_knobs, as_numbers


def _numeric(entity: Any) -> Any:
    if isinstance(entity, OtherOptionEntity) and isinstance(entity.val, str):
        return OtherOptionEntity(zlib.crc32(entity.val.encode()) % 2**24)  # exact in a float32
    return entity
