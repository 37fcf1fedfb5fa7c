"""The pipeline and its rules. They work on a graph of their own, and know no IR of TVM."""
