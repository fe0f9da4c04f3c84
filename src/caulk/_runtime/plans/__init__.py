"""Compiled launches that are bound to new buffers and numbers at each run.

Running a plan traces, compiles and copies nothing.
"""
