"""SPIR-V's binary format: import, export and link.

What Caulk does not understand passes through unchanged. Capabilities and extensions are derived from a
module's contents on export, so a pass only has to remove the uses.
"""
