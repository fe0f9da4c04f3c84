"""The capabilities that a Vulkan device may lack, and that no feature of a target stands for."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Offer(NamedTuple):
    """One way in which a device may have a capability."""

    sources: list[str]  # extensions and versions, of which it needs one
    tag: int | None = None  # of a structure of switches, where one of them must also be on
    switch: int = 0
    since: str = ""  # the first version that has the structure


@cache
def optional_capabilities() -> dict[str, list[Offer]]:
    table = json.loads(Path(__file__).with_name("optional.json").read_bytes())
    return {name: [Offer(*each) for each in offers] for name, offers in table.items()}
