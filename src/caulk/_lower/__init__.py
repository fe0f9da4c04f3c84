"""Rewrites a module until it needs only what its target offers. One emulation a file."""
