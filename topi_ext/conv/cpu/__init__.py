"""The convolution kernels for x86 and ARM."""
