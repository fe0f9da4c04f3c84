"""Compiles the shim on first use, since a wheel is pure Python."""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from caulk._errors import UnsupportedError
from caulk._system import cache

_SOURCES = Path(__file__).with_name("shim")
_FLAGS = ("-std=gnu11", "-O2", "-fno-strict-aliasing", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread")
_HINT = "Install one (on Debian or Raspberry Pi OS: `sudo apt install gcc libc6-dev`), or set CC to it."


def shim_library() -> bytes:
    """The shared library, from the cache if it was built before. CC and CFLAGS have their usual meanings."""
    sources = sorted(_SOURCES.glob("*.[ch]"))
    settings = [os.environ.get(name, "") for name in ("CC", "CFLAGS")]
    key: list[bytes | str] = [platform.machine(), *platform.libc_ver(), *_FLAGS, *map(os.fsencode, settings)]
    return cache.cached("shim", [*key, *map(Path.read_bytes, sources)], lambda: _compile(sources, *settings))


def _compile(sources: list[Path], compiler: str, flags: str) -> bytes:
    try:
        command = shlex.split(compiler) or [next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")]
        options = [*_FLAGS, *shlex.split(flags)]
    except ValueError as error:
        raise UnsupportedError(f"CC or CFLAGS cannot be split into words: {error}") from None
    with tempfile.TemporaryDirectory(prefix="caulk-") as folder:
        output = Path(folder, "shim.so")
        files = [str(path) for path in sources if path.suffix == ".c"]
        try:
            done = subprocess.run(
                [*command, *options, *files, "-o", str(output)],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
        except OSError as error:
            raise UnsupportedError(
                "`caulk exec` needs a C compiler on first use, to build its Vulkan layer, "
                f"and {command[0]} cannot be run: {error.strerror}",
                hint=_HINT,
            ) from None
        if done.returncode or not output.exists():
            said = done.stderr[-2000:].rstrip()
            raise UnsupportedError(
                f"the C compiler {command[0]} could not build the Vulkan layer:\n{said}",
                hint="It needs the C library's headers (on Debian: libc6-dev). CC names another compiler.",
            )
        return output.read_bytes()
