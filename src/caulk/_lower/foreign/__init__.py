"""What only another compiler's module needs, before and after the emulations.

The host program sees the same entry points, bindings and layouts, or a warning that says what differs.
"""
