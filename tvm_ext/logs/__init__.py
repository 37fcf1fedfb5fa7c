"""Tuning logs: their lines, and their use in builds."""
