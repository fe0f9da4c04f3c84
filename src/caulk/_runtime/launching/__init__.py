"""The way from a call of a kernel to a dispatch: translating, caching, packing arguments and tuning.

Nothing is submitted until all of a launch has compiled, and a cache never changes a result.
"""
