"""A stable radix sort of rows, a byte at a time from the least significant.

For each byte, one launch counts the digits in each tile of a row, a scan totals them over the tiles, and
another launch moves the elements. So no group waits for another. Elements travel as unsigned integers with
their own bits, and each pass works out their keys afresh, which keeps signed zeros and NaNs as they were.
"""
