"""The CUDA schedules of attention. No score leaves the chip."""
