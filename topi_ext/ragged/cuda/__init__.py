"""The ragged kernels for CUDA."""
