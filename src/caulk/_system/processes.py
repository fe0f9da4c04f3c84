"""Child processes that run part of this same Caulk."""

import os
import sys

_NOT_INHERITED = ("CAULK_DEBUG", "CAULK_DUMP", "CAULK_RENDERDOC", "CAULK_TRACE")


def child_environment() -> dict[str, str]:
    """The parent's, without its debugging aids."""
    environment = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    return environment


def python_module(module: str, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command and the environment that run a module."""
    return [sys.executable, "-P", "-m", module, *arguments], child_environment()
