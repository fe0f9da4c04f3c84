"""Shows what `caulk spirv inspect` found."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict

from caulk._system.printable import printable
from caulk.spirv import Inspection


def as_json_text(report: Inspection) -> str:
    record = asdict(report)
    for constant in record["spec_constants"]:
        if not math.isfinite(constant["default"]):  # JSON has no such numbers
            constant["default"] = str(constant["default"])
    return json.dumps(record, indent=2)


def as_text(report: Inspection) -> str:
    flavour = "OpenCL" if report.flavour == "opencl" else "Vulkan"
    lines = ["SPIR-V {}.{}, {} flavour".format(*report.version, flavour)]
    lines.append(f"capabilities: {', '.join(report.capabilities)}")
    lines += _table(
        "entry points", [(each.name, each.stage, _group(each.group_size)) for each in report.entry_points]
    )
    lines += _table(
        "bindings",
        [
            (f"set {each.set}", f"binding {each.binding}", each.kind + _count(each.count), each.name)
            for each in report.bindings
        ],
    )
    if report.push_constant_bytes:
        lines.append(f"push constants: {report.push_constant_bytes} bytes")
    lines += _table(
        "specialisation constants",
        [(str(each.id), each.dtype, f"default {each.default}", each.name) for each in report.spec_constants],
    )
    lines += _table("imports", [(name,) for name in report.imports])
    lines += _table("exports", [(name,) for name in report.exports])
    needs = [(each.feature, each.status or "", each.reason) for each in report.needs]
    lines += _table(f"needs, on {report.target}" if report.target else "needs", needs) or [
        "needs: nothing optional"
    ]
    if report.refusal:
        lines.append(f"cannot be lowered: {report.refusal}")
    return "\n".join(map(printable, lines))


def _group(size: tuple[int | None, ...]) -> str:
    if all(each is None for each in size):
        return "group size set by the host"
    return "group size " + " x ".join("any" if each is None else str(each) for each in size)


def _count(count: int | None) -> str:
    return "" if count == 1 else f"[{count or ''}]"


def _table(title: str, rows: Sequence[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return [f"{title}:", *lines] if rows else []
