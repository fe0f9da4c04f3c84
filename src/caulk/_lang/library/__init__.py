"""Parts of the language that are written in the language, on top of `builtins`.

An error in this code is reported at the user's line that called it.
"""
