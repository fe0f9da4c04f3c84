"""Keeps text that comes from a file from acting on the terminal that shows it."""

import re
from collections.abc import Iterable

# Control characters, the ends of lines and paragraphs, what reorders text, and bytes that were not UTF-8.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """With those characters spelt out as in a Python string, but for the ones to `keep`."""
    return _ACTIVE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def listed(names: Iterable[str]) -> str:
    return printable(", ".join(names))
