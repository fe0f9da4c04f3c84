"""The arithmetic of the emulations, written in the kernel language."""
