"""Measurements for `caulk bench`, each beside a peer where there is one.

A result is checked before it is timed, and a peer takes turns with Caulk in the same run.
"""
