"""Generates text with a decoder-only model: `decoder` works on tokens, and `generator` on text."""
