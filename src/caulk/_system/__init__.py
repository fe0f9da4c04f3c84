"""What Caulk needs of the operating system and the interpreter, with no knowledge of GPUs.

A file is replaced whole or not at all, and a setting is put back wherever Ctrl-C falls.
"""
