"""Passes that supply a missing feature, one a file.

Each is exact or refuses, leaves every byte of memory where it was, and may use features that a later pass
removes.
"""
