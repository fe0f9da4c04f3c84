"""Rewrites a module until it needs only what its target offers.

`pipeline` orders the passes, and refuses a module in which anything else remains.
"""
