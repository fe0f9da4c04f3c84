"""The graph's nodes, and the operations that make them.

A node is immutable, and its shape is known when it is made. Making one launches nothing.
"""
