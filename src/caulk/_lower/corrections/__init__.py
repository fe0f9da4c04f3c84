"""Passes that keep a kernel's meaning on drivers that have a feature, but loosely or wrongly.

Each names the fault that it avoids, and changes no result that a correct driver would give.
"""
