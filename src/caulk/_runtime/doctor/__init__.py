"""Examines the machine's drivers, and says how to mend each fault.

A driver is loaded only in a child process, which may crash or hang.
"""
