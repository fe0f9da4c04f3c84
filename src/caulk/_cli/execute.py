"""`caulk exec`."""

import os
from typing import Annotated

import typer

from caulk._cli.options import ProfileOption

SETTINGS = {"allow_interspersed_args": False}  # options after the command's name are the command's


def execute(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="A program that uses Vulkan.")
    ],
    profile: ProfileOption = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Print what is emulated.")] = False,
) -> None:
    """Run an unmodified Vulkan program with the shader features that its GPU lacks."""
    from caulk._layer import launch
    from caulk.spirv._inputs import choose_target

    profile = profile or os.environ.get("CAULK_PROFILE")
    launch.execute(command, choose_target(profile, None) if profile else None, verbose=verbose)
