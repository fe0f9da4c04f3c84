"""Reverse-mode differentiation.

A gradient is more nodes of the same graph, so it fuses and can be differentiated again. A gradient of zero
stays zero, whatever it is multiplied by.
"""
