"""`caulk spirv`."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from caulk._system.files import write_file
from caulk._system.printable import printable

app = typer.Typer(help="Inspect, repair and link other compilers' SPIR-V.", no_args_is_help=True)

_Module = Annotated[Path, typer.Argument(metavar="A.spv", help="A SPIR-V binary.")]
_Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write the result.")]
_Profile = Annotated[
    str | None, typer.Option(metavar="P", help="A built-in profile, such as pi5, or a profile file.")
]
_Device = Annotated[str | None, typer.Option(metavar="SPEC", help="A Vulkan device, such as vulkan:0.")]


def _number(text: str) -> bool | int | float:
    if text in ("true", "false"):
        return text == "true"
    if re.fullmatch(r"[+-]?0x[0-9a-f_]+", text):
        return int(text, 16)
    return int(text) if re.fullmatch(r"[+-]?[0-9_]+", text) else float(text)


def _settings(texts: list[str]) -> dict[int, bool | int | float]:
    settings: dict[int, bool | int | float] = {}
    for text in texts:
        id, _, value = text.partition("=")
        try:
            setting = _number(value.strip().lower())
            if settings.setdefault(int(id), setting) not in (setting,):
                raise typer.BadParameter(f"constant {int(id)} is given two values", param_hint="--spec")
        except ValueError:
            raise typer.BadParameter(
                f"{text!r} is not ID=VALUE, as in 0=5000000000, 1=0xff, 2=0.5 or 3=true", param_hint="--spec"
            ) from None
    return settings


@app.command()
def lower(
    module: _Module,
    output: _Output,
    profile: _Profile = None,
    device: _Device = None,
    spec: Annotated[
        list[str] | None, typer.Option(metavar="ID=VALUE", help="Freeze a specialisation constant.")
    ] = None,
    assume: Annotated[
        list[str] | None,
        typer.Option(metavar="CAPABILITY", help="Keep a capability that the target is said to lack."),
    ] = None,
) -> None:
    """Rewrite a Vulkan compute module to need only what a profile or a device has.

    With neither option, the target is CAULK_PROFILE, or else the default Vulkan device.
    """
    from caulk import spirv

    lowered = spirv.lower(module, profile, device=device, spec=_settings(spec or []), assume=assume or ())
    write_file(output, lowered.code)
    for warning in lowered.warnings:
        print(f"caulk: warning: {printable(warning)}", file=sys.stderr)


@app.command()
def inspect(
    module: _Module,
    profile: _Profile = None,
    device: _Device = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
) -> None:
    """List a module's entry points, bindings and needs, and how a profile or a device meets them."""
    from caulk import spirv
    from caulk._cli.inspection import as_json_text, as_text

    report = spirv.inspect(module, profile or os.environ.get("CAULK_PROFILE") or None, device=device)
    print(as_json_text(report) if as_json else as_text(report))


@app.command()
def link(
    modules: Annotated[list[Path], typer.Argument(metavar="A.spv B.spv...", help="SPIR-V binaries.")],
    output: _Output,
    library: Annotated[
        bool, typer.Option("--library", help="Keep the exports, and allow unresolved imports.")
    ] = False,
) -> None:
    """Link Vulkan-flavour or OpenCL-flavour modules, of any versions, into one."""
    from caulk import spirv

    write_file(output, spirv.link(modules, library=library))
