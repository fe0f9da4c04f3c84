"""Prints lowered IR as OpenCL C or CUDA C++.

It emulates nothing: a module that arrives here needs only what its target has.
"""
