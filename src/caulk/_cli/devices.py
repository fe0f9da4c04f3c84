"""`caulk devices`."""

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from caulk._runtime.drivers import discovery
from caulk._runtime.drivers.interface import DeviceInfo
from caulk._runtime.drivers.vulkan.capabilities import with_capabilities
from caulk._target import Feature, dump_profile

_TYPES = (Feature.INT8, Feature.INT16, Feature.INT64, Feature.FLOAT16, Feature.BFLOAT16, Feature.FLOAT64)


def _record(info: DeviceInfo) -> dict[str, Any]:
    names = ("spec", "backend", "index", "name", "vendor", "kind", "pci_address", "driver", "memory_bytes")
    target = info._target
    return {name: getattr(info, name) for name in names} | {
        "features": sorted(target.features),
        "limits": asdict(target.limits),
    }


def devices(
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
    export: Annotated[
        str | None, typer.Option(metavar="SPEC", help="Print one device as a profile file.")
    ] = None,
) -> None:
    """List every device of every back end."""
    if export is not None:
        print(dump_profile(with_capabilities(discovery.select_device(export))), end="")
        return
    found = discovery.list_devices()
    if as_json:
        print(json.dumps(list(map(_record, found)), indent=2))
        return
    if not found:
        discovery.select_device(None)  # raises the message that says what to install
    table = Table("spec", "name", "vendor", "kind", "PCI address", "emulated types", box=None, pad_edge=False)
    for info in found:
        emulated = " ".join(feature for feature in _TYPES if feature not in info._target.features)
        table.add_row(info.spec, info.name, info.vendor, info.kind, info.pci_address or "-", emulated or "-")
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 200
    console.print(table)
    for backend, reason in discovery.absence_reasons().items():
        console.print(f"{backend}: {reason}", style="dim")
