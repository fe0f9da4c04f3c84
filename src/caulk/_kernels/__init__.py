"""The kernel library, written in Caulk's own language."""
