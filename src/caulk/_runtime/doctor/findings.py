"""What an examination says."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """A "note" is something absent or unusual that does no harm."""

    status: Literal["ok", "note", "fault"]
    text: str
    remedy: str = ""
    detail: str = ""
