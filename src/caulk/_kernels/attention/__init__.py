"""Attention, without the matrix of scores ever being in memory.

Every kernel gives a pair's score through `Masking`, so masks mean the same in all of them.
"""
