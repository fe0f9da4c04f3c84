"""Turns a graph into launches: fusion, order, buffer assignment and the choice of kernels.

A write is done in place only where every read that expects the old contents still gets them.
"""
