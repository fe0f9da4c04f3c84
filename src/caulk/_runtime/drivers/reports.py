"""Turns what kernels report into printed lines and exceptions."""

import sys
from collections.abc import Sequence

import numpy as np

from caulk._errors import KernelError
from caulk._lang.reports import CURSOR, LOG_WORDS, Report
from caulk._runtime.drivers.interface import Bytes, Clear, Driver, Memory

HEADER_BYTES = 4 * (CURSOR + 1)
BUFFER_BYTES = HEADER_BYTES + 4 * LOG_WORDS
_ITEMS_NAMED = 4

Item = tuple[int, ...]  # a global id


def name_items(items: Sequence[Item]) -> str:
    names = [str(item[0] if len(item) == 1 else item) for item in items[:_ITEMS_NAMED]]
    if others := len(items) - len(names):
        names.append(f"{others:,} more")
    return f"work items {', '.join(names[:-1])} and {names[-1]}" if names[1:] else f"work item {names[0]}"


def also_in(items: Sequence[Item]) -> str:
    return f"This line also fails in {name_items(items)}." if items else ""


def fault_error(report: Report, words: Sequence[int], hint: str = "") -> KernelError:
    message = f"{report.text(words)} (in {name_items([report.item(words)])})"
    return KernelError(message, location=report.location, hint=hint)


def fault_in(start: Bytes, reports: dict[int, Report]) -> KernelError | None:
    """`start` is the first `HEADER_BYTES` of the buffer that kernels report to."""
    words = start.view(np.uint32)
    if not (code := int(words[0])):
        return None
    if code in reports:
        return fault_error(reports[code], words[1:].tolist())
    return KernelError("a kernel wrote outside its arrays", hint="CAULK_DEBUG=1 checks bounds.")


def print_and_clear(driver: Driver, buffer: Memory, start: Bytes, reports: dict[int, Report]) -> None:
    words = start.view(np.uint32)
    if not (words[0] or words[CURSOR]):
        return
    written = int(words[CURSOR])
    stored = np.zeros(min(written, LOG_WORDS), np.uint32)
    if written:
        driver.download(buffer, HEADER_BYTES, stored.view(np.uint8))
    driver.submit(Clear(buffer, HEADER_BYTES + stored.nbytes))
    log: list[int] = stored.tolist()
    lines, at = [], 0
    while at < len(log) and log[at] in reports:
        report = reports[log[at]]
        lines.append(report.text(log[at + 1 : at + 1 + report.words]))
        at += 1 + report.words
    print("".join(lines), end="", flush=True)
    if written > LOG_WORDS:
        print(
            f"caulk: kernels printed more than these {len(lines):,} lines; the rest is lost", file=sys.stderr
        )
