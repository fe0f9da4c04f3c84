"""Inclusive scans along the middle of three axes, which on a GPU take one pass over memory.

No group relies on another's progress, and the order in which elements are combined depends on the shape and
the target alone, so floats give the same bits on every run.
"""
