"""The pooling kernels for CUDA."""
