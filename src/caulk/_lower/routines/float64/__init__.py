"""IEEE 754 float64 on its bits, held as uint64: rounded to nearest even, with subnormals.

Most devices inline every call, so each routine is one short path, with the rare cases in small branches.
An operation on NaN gives the one quiet NaN, not its operand's payload.
"""
