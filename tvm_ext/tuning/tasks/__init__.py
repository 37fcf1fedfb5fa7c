"""Tuning op by op with AutoTVM: for other ops than layers, for a GPU, and through a tracker."""
