"""Convolution and pooling, of images that have their channels last.

A convolution is a matrix product whose left operand, with a row for each window, is never stored: `staged`,
`persistent` and `direct` give the product's main loops a way to find it in the images, and `planner` chooses
among them. Where a group has too few channels to fill a tile, as in pooling, `stencil` is the kernel instead.
"""
