"""Devices, arrays and launches, over one small driver interface."""
