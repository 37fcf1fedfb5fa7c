"""The ragged kernels for x86 and ARM."""
