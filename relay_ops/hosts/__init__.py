"""TVM's two graph IRs: how ops are emitted into each, and translation to and from the graph."""
