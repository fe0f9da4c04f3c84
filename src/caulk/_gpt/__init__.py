"""A GPT on the public array API: `model` and `optimiser` are the example, and the rest runs them.

A step's randomness depends only on the seed and the step's number, so a resumed run repeats it.
"""
