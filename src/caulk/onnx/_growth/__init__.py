"""Lets one plan serve a decoder at every length of its key-value cache.

All that grows is a function of one number: n, the cache's length before the call. A growing axis is padded to
the cache's capacity and n is a value on the device, so no launch depends on it; see `_lengths`. `inputs`
finds what grows and keeps the caches. `arithmetic` and `shapes` have a rule for each operator that can work
on such values. Where there is none, n is pinned, and the plan is for that length only.
"""
