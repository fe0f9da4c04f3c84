"""`caulk cache`."""

from collections import Counter
from typing import Annotated

import typer

from caulk._errors import CaulkError
from caulk._system import cache as disk


def cache(clear: Annotated[bool, typer.Option("--clear", help="Delete everything in it.")] = False) -> None:
    """Show what the disk cache holds."""
    limit, entries = disk.limit(), disk.entries()
    if clear:
        disk.remove(entries)
        before, entries = len(entries), disk.entries()
        print(f"{'removed':<13}{before - len(entries):,} entries")
    counts, sizes = Counter(each.kind for each in entries), Counter[str]()
    for each in entries:
        sizes[each.kind] += each.size
    print(f"{'folder':<13}{disk.directory()}")
    for kind in sorted(counts):
        print(f"{kind:<13}{_mebibytes(sizes[kind])} in {counts[kind]:,} entries")
    print(f"{'total':<13}{_mebibytes(sizes.total())} of a limit of {_mebibytes(limit)}")
    if clear and entries:
        raise CaulkError(f"{len(entries):,} entries could not be removed, such as {entries[0].path}")


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
