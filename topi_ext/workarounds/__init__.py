"""Faults of TVM that kernels meet, one to a module. `docs/workarounds.md` lists them all."""
