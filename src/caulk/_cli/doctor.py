"""`caulk doctor`."""

from typing import Annotated

import typer
from rich.console import Console

from caulk._cli.options import DeviceOption, ProfileOption
from caulk._errors import CaulkError
from caulk._system.printable import printable
from caulk._target import named_target

_STYLES = {"ok": "green", "note": "yellow", "fault": "bold red"}
_INDENT = " " * 9


def doctor(
    loader_log: Annotated[
        bool,
        typer.Option("--loader-log", "--verbose", "-v", help="Add the Vulkan and OpenCL loaders' own logs."),
    ] = False,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=1, max=3600, help="When to give up on a driver.")
    ] = 30,
    device: DeviceOption = None,
    profile: ProfileOption = None,
) -> None:
    """Examine each driver, run a test kernel on each device, and say how to mend what is wrong."""
    from caulk._runtime.doctor.examination import Examination

    if profile:
        named_target(profile)
    console, faults = Console(markup=False, highlight=False, emoji=False, soft_wrap=True), 0
    for heading, findings in Examination(timeout, device, profile, loader_log).sections():
        console.print(printable(heading), style="bold")
        for finding in findings:
            faults += finding.status == "fault"
            console.print(f"  {finding.status:<7}", style=_STYLES[finding.status], end="")
            console.print(printable(finding.text, keep="\n"))
            for line in (*finding.detail.splitlines(), *finding.remedy.splitlines()):
                console.print(_INDENT + printable(line, keep="\t"))
    if faults:
        raise CaulkError(f"{faults} fault{'s' * (faults > 1)} found")
