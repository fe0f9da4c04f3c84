"""Turns Python's array code into graphs: eager calls, `jit` and `grad`.

All three give the same values, and leave the same contents in every array, whatever aliases what.
"""
