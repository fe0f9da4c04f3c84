"""Matrix multiplication, in layers.

A *multiplier* turns tiles in shared memory into accumulators, and dictates how the tiles lie. A *feed* copies
one operand's tiles there, and owns the edges. A *sink* applies the epilogue and stores. `mainloop` joins the
three; `persistent` does so where a copy engine can be the feed; `direct` is the kernel for devices on which
shared memory does not pay. `reshaping` turns a problem into one that suits those better, `candidates` lists
what a target can run, and `planner` chooses. `block` offers the main loop to users' kernels.
"""
