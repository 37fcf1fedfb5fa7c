"""The kernel language: loop nests, the tensors that they address, and their lowering."""
