"""Devices, arrays and launches, over one small driver interface.

Its packages are layers: drivers, submission, array, launching and plans, and then doctor.
"""
