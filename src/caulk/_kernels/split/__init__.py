"""Wide products, assembled from narrow ones. docs/split.md has the methods and the proof of their bound.

A *line* is a row of the left operand or a column of the right. `lines` scales each by a power of two and cuts
it into *pieces*, as a *method* says: `halves` for float32, on the multipliers in `paired`, or `residues` for
float64. With `producers`, that kernel first computes the operand. The method multiplies the pieces. `guard`
proves each element to be within the ordinary product's bound, or has `redo` compute it in the ordinary way.
`planner` chooses, `panels` keeps the workspace bounded, and `convolution` puts windows in memory.

Nothing waits for the device, so a split product can be recorded like any other.
"""
