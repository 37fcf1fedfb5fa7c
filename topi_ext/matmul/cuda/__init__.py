"""The tile that every product takes on a GPU: matrices, convolutions, floats and integers."""
