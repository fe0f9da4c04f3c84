"""Seeded random kernels, each with what NumPy says that it must compute."""
