"""Replaces this process with a command that runs under the layer."""

import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from caulk._errors import InputError, UnsupportedError
from caulk._layer.build import shim_library
from caulk._layer.protocol import SOCKET_VARIABLE
from caulk._layer.shaders import Shaders
from caulk._system import cache
from caulk._target import Target

LAYER = "VK_LAYER_CAULK_emulation"

_MANIFESTS = "vulkan/implicit_layer.d"
_LONGEST_FOLDER = 80  # a socket's whole path has 107 bytes at most


def execute(command: Sequence[str], profile: Target | None, *, verbose: bool) -> NoReturn:
    """The command takes over this process, so its streams, signals and exit status need no passing on."""
    if sys.platform != "linux" or sys.maxsize < 2**32:
        raise UnsupportedError("`caulk exec` runs on 64-bit Linux only")
    from caulk._layer.helper import start_helper

    if shutil.which(command[0]) is None:
        raise InputError(f"{command[0]} is not a program" + ("" if "/" in command[0] else " on the PATH"))
    library, shaders, folder = shim_library(), Shaders(profile, verbose=verbose), _private_folder()
    try:
        _install(folder, library)
        start_helper(folder / "helper", shaders.answer)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(command[0], list(command), _environment(folder))
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise InputError(f"{command[0]} cannot be run: {error.strerror}") from None


def _private_folder() -> Path:
    """One from which a library can be loaded, and whose name fits a socket's address and a list of paths."""
    choices = [tempfile.gettempdir(), os.environ.get("XDG_RUNTIME_DIR"), "/tmp", cache.directory()]
    for parent in map(os.path.abspath, filter(None, choices)):
        with suppress(OSError):
            fits = len(os.fsencode(parent)) <= _LONGEST_FOLDER and os.pathsep not in parent
            if fits and not os.statvfs(parent).f_flag & os.ST_NOEXEC:
                return Path(tempfile.mkdtemp(prefix="caulk-", dir=parent))
    raise UnsupportedError(
        "there is no temporary folder from which the Vulkan layer can be loaded",
        hint="Set TMPDIR to a writable folder with a short name, on a file system that allows programs.",
    )


def _install(folder: Path, library: bytes) -> None:
    path = folder / f"lib{LAYER}.so"
    path.write_bytes(library)
    layer = {
        "name": LAYER,
        "type": "GLOBAL",
        "library_path": str(path),
        "api_version": "1.4.341",
        "implementation_version": "1",
        "description": "Emulates the shader features that the device lacks",
        "disable_environment": {"CAULK_LAYER_DISABLE": "1"},
    }
    (folder / _MANIFESTS).mkdir(parents=True)
    manifest = json.dumps({"file_format_version": "1.1.2", "layer": layer}, ensure_ascii=False)
    (folder / _MANIFESTS / "caulk.json").write_bytes(os.fsencode(manifest))


def _environment(folder: Path) -> dict[str, str]:
    """Makes the layer an implicit one: above every explicit layer, and whatever VK_LAYER_PATH says."""
    # As it was before Python changed the locale, and before any library that has been imported.
    inherited = (
        os.fsdecode(each).partition("=") for each in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    environment = {name: value for name, equals, value in inherited if name and equals}
    outer = Path(environment.get(SOCKET_VARIABLE, folder)).parent  # of a `caulk exec` around this one

    def put_first(name: str, subfolder: str, default: str = "") -> None:
        others = (environment.get(name) or default).split(os.pathsep)
        kept = [
            each for each in others if SOCKET_VARIABLE not in environment or Path(each) != outer / subfolder
        ]
        environment[name] = os.pathsep.join([str(folder / subfolder), *filter(None, kept)])

    put_first("XDG_CONFIG_DIRS", "", "/etc/xdg")
    if "VK_IMPLICIT_LAYER_PATH" in environment:
        put_first("VK_IMPLICIT_LAYER_PATH", _MANIFESTS)
    if "VK_LOADER_LAYERS_DISABLE" in environment:
        enabled = environment.get("VK_LOADER_LAYERS_ENABLE")
        environment["VK_LOADER_LAYERS_ENABLE"] = ",".join(filter(None, [LAYER, enabled]))
    return environment | {SOCKET_VARIABLE: str(folder / "helper")}
