"""The tensor graph: array operations, their gradients, and their fusion into kernels.

Its packages are layers: nodes, planning, functions, gradients and tracing. Front ends use only `builder`.
"""
