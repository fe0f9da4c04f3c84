"""Options that several commands share."""

from typing import Annotated

import typer

DeviceOption = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="SPEC",
        help="cuda, vulkan or opencl, perhaps with :INDEX or :NAME; cpu; or check.",
    ),
]
ProfileOption = Annotated[
    str | None,
    typer.Option(
        "--profile", metavar="NAME", help="Hide what this hardware lacks: pi5, minimal, … or a file."
    ),
]
