"""Prints lowered IR as C: one printer, with dialects for OpenCL and CUDA."""
