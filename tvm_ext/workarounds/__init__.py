"""Faults of TVM's own importers, one to a module. `docs/workarounds.md` lists them all."""
