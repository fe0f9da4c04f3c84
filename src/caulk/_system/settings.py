"""The environment variables that switch something on."""

import os


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


def is_debugging() -> bool:
    return is_on("CAULK_DEBUG")
