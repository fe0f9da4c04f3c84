"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer


class Precision(StrEnum):
    TF32 = "tf32"
    FLOAT16 = "float16"


PrecisionOption = Annotated[Precision | None, typer.Option(help="Let float32 products round their operands.")]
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
