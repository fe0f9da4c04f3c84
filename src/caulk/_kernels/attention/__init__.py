"""Attention, without the matrix of scores ever being in memory.

Operands are (batch, head, position, depth). `forward` and `backward` are written on tiles, for every device.
`split` is for a decoder's few queries, which would leave a tile empty. All share `Masking`.

The forward pass leaves each query's log-sum-exp, from which the backward pass works the weights out again. It
is kept in two parts, because a huge score would absorb the other.
"""
