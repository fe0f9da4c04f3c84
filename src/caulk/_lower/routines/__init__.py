"""The arithmetic of the emulations, written in the kernel language.

Each routine is plain code for one lane, and uses only types that its own pass keeps or a later one supplies.
"""
