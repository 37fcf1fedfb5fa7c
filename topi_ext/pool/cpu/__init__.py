"""The pooling kernels for x86 and ARM."""
