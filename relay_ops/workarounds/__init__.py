"""Faults of Relay, one to a module. `docs/workarounds.md` lists them all."""
