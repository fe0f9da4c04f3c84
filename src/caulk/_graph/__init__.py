"""The tensor graph: array operations, fusion into kernels, and the reuse of buffers."""
