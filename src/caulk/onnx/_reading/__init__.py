"""Finds a model's files, and reads them into plain data.

It needs no device, and takes time in proportion to the file, since no function is inlined. A model that is
damaged, is past a limit or has an unknown operator is refused here, before anything runs.
"""
