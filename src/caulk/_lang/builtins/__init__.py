"""Functions that the compiler implements itself, each a `Builtin` that emits IR where it is called.

Nothing here imports `library` or `tiles`, which are written with these.
"""
