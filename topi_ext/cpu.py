"""The names that 0.1 kept here. They now stand with their families."""

from .copy.cpu import schedule_dynamic_slice, schedule_slice, schedule_split
from .pool.cpu.schedules import (
    schedule_avg_pool,
    schedule_lp_pool,
    schedule_max_pool,
    schedule_max_pool_indices,
)
from .pool.cpu.unpool import schedule_max_unpool
from .ragged.cpu.bags import schedule_bags
from .ragged.cpu.rows import schedule_context, schedule_lengths_to_offsets, schedule_row_map
from .targets.cpu import Cpu

__all__ = [
    "Cpu",
    "schedule_avg_pool",
    "schedule_bags",
    "schedule_context",
    "schedule_dynamic_slice",
    "schedule_lengths_to_offsets",
    "schedule_lp_pool",
    "schedule_max_pool",
    "schedule_max_pool_indices",
    "schedule_max_unpool",
    "schedule_row_map",
    "schedule_slice",
    "schedule_split",
]
