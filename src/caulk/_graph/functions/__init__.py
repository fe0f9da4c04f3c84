"""Array functions that take several nodes, or kernels of their own.

Like the nodes' own operations, they take and give tensors, and launch only when a graph is planned.
"""
