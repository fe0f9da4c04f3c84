"""SPIR-V binaries: reading, writing and linking."""
