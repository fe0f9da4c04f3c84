"""The kernel library, written in Caulk's own language.

A kernel asks its target for features, limits and policy, and never for a vendor's or a schedule's name.
"""
