"""Builds OpenCL programs through the disk cache.

This uses the class beneath `pyopencl.Program`, which would keep a second cache and turn logs into warnings.
"""

import shutil
from contextlib import suppress
from importlib import metadata
from typing import Any

import pyopencl as cl

from caulk._errors import DeviceError
from caulk._runtime.drivers.interface import DeviceInfo
from caulk._runtime.drivers.opencl import pocl_header
from caulk._runtime.drivers.opencl.pocl_cache import PoclFolder
from caulk._system import cache

_OPTIONS = b"-cl-std=CL1.2 -w"


def build(context: Any, info: DeviceInfo, source: str) -> Any:
    if not info.driver.startswith("PoCL"):
        return _through_binary(context, info, source)
    with suppress(DeviceError):  # the whole header then serves, and gives a log that names the right lines
        return _on_pocl(context, info, pocl_header.with_declarations(source), _OPTIONS + pocl_header.OPTION)
    return _on_pocl(context, info, source, _OPTIONS)


def _key(info: DeviceInfo, source: str, options: bytes) -> cache.Key:
    return source, options, info.name, info.driver, info._handle.version, info._handle.platform.version


def _on_pocl(context: Any, info: DeviceInfo, source: str, options: bytes) -> Any:
    """Its own cache serves. Asked for a binary, it compiles each kernel again, for groups of any size."""
    folder = PoclFolder(_key(info, source, options))
    program = _from_source(context, info, source + folder.mark, options)
    folder.watch()
    return program


def _through_binary(context: Any, info: DeviceInfo, source: str) -> Any:
    key = _key(info, source, _OPTIONS)
    if binary := cache.load("opencl", key):
        with suppress(cl.Error):  # a driver may reject its own binary, and the source is still there
            program = cl._cl._Program(context, [info._handle], [binary])
            program._build(options=_OPTIONS, devices=[info._handle])
            return program
    program = _from_source(context, info, source, _OPTIONS)
    with suppress(cl.Error):
        cache.store("opencl", key, bytes(program.get_info(cl.program_info.BINARIES)[0]))
    return program


def _from_source(context: Any, info: DeviceInfo, source: str, options: bytes) -> Any:
    program = cl._cl._Program(context, source)
    try:
        program._build(options=options, devices=[info._handle])
    except cl.Error as error:
        log = program.get_build_info(info._handle, cl.program_build_info.LOG).strip()
        raise DeviceError(f"{info.driver} could not compile a kernel ({error}):\n{log}") from None
    return program


def require_linker(info: DeviceInfo) -> None:
    """The PoCL from pip runs the system's linker, and aborts the process if there is none."""
    try:
        from_pip = info.driver.startswith(f"PoCL {metadata.version('pocl-binary-distribution')}")
    except metadata.PackageNotFoundError:
        return
    if from_pip and not shutil.which("ld"):
        raise DeviceError(
            f"{info.driver} needs the system's linker, and there is no `ld` on the PATH",
            hint="Install binutils: on Debian and Ubuntu, `apt install binutils`.",
        )
