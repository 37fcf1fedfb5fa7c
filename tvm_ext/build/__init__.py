"""From the graph to one library: kernels, their cache, the host program, and the link."""
