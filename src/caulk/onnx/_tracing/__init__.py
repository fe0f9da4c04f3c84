"""Turns a model's graph into plans, and keeps them.

`rewrites` does what holds for all shapes, `tracer` builds tensors for one call's, and `runner` replays. A
plan is replayed only if the shapes, the range of lengths and the values that its trace read are all the same.
"""
