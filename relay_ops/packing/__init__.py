"""Layers with constant weights on a CPU: what they absorb, their methods, their packing."""
