"""From a graph that the pipeline has finished to kernels: fusion, and a function per group."""
