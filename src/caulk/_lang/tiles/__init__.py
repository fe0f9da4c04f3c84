"""Tiles: small matrices that belong to a whole group, and whose place the compiler chooses.

A kernel with tiles is translated twice. In the `survey` each tile is one stand-in value, which shows who uses
it and how. From that `planning` makes a `placement`: one arrangement of the items, from which every shape
takes its layout in registers; a multiplier for each product; and for each load that a product takes, a place
in shared memory and the loop that fetches it ahead. The second translation follows that.

`feed`, `multipliers`, `warps` and `cooperative` also serve the library's matrix product.
"""
