"""`caulk-clspv`: runs clspv, and lowers the module that it wrote."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from caulk import spirv
from caulk._cli.ending import run_to_end
from caulk._errors import InputError
from caulk._spirv.binary import is_spirv
from caulk._system.files import explaining, write_file
from caulk._system.printable import printable

_RUNNING = "_CAULK_CLSPV_RUNNING"  # set for the child, in case that is this wrapper under another name
_HINT = "Put the real clspv on the PATH, or set CAULK_CLSPV to it."


def main() -> None:
    run_to_end("caulk-clspv", lambda: _run(sys.argv[1:]))


def _run(arguments: list[str]) -> int:
    status, output = _run_clspv(arguments), _output_of(arguments)
    if status < 0:
        return 128 - status  # as a shell reports a signal
    if status == 0 and output and _holds_spirv(output):
        lowered = spirv.lower(output)
        write_file(output, lowered.code)
        for warning in lowered.warnings:
            print(f"caulk-clspv: warning: {printable(warning)}", file=sys.stderr)
    return status


def _run_clspv(arguments: list[str]) -> int:
    if os.environ.get(_RUNNING):
        raise InputError("the clspv that was found is caulk-clspv itself", hint=_HINT)
    named = os.environ.get("CAULK_CLSPV")
    program = shutil.which(named or "clspv")
    if program is None:
        problem = (
            f"CAULK_CLSPV names {named}, which is not a program" if named else "clspv is not on the PATH"
        )
        raise InputError(problem, hint=_HINT)
    with explaining(f"{program} cannot be run", _HINT):
        return subprocess.run([program, *arguments], env=os.environ | {_RUNNING: "1"}, check=False).returncode


def _output_of(arguments: list[str]) -> Path | None:
    """clspv has LLVM's option parser, which takes one dash or two, and a space or an equals sign."""
    found = ""
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        option, equals, value = argument.partition("=")
        if option in ("-o", "--o"):
            found = value if equals else following
    return Path(found) if found not in ("", "-") else None


def _holds_spirv(path: Path) -> bool:
    with explaining(f"{path} cannot be read"):
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return is_spirv(file.read(4))
