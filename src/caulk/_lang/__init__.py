"""The front end: Python source to IR.

It is an abstract interpreter. A Python name holds either an ordinary Python object, known while compiling, or
one of the run-time values in `values`. Operations on the first kind are carried out; operations on the second
emit instructions.
"""
