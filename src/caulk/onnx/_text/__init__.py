"""Text into a model and out of it: tokens, a classifier's or an embedder's answers, and generation.

`decoder` works on tokens, and `generator` on text. A decoder's cache and next token stay on the device.
"""
