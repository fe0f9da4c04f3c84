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
from caulk._runtime.drivers.opencl.pocl_cache import PoclFolder
from caulk._system import cache

_OPTIONS = b"-cl-std=CL1.2 -w"


def build(context: Any, info: DeviceInfo, source: str) -> Any:
    key = (source, _OPTIONS, info.name, info.driver, info._handle.version, info._handle.platform.version)
    if not info.driver.startswith("PoCL"):
        return _build(context, info, source, _OPTIONS, key)[0]
    folder = PoclFolder(key)
    program, binary = _build(context, info, source, _OPTIONS + folder.option, (*key, folder.option))
    folder.watch(binary)
    return program


def _build(context: Any, info: DeviceInfo, source: str, options: bytes, key: cache.Key) -> tuple[Any, bytes]:
    """The program, and its binary if the driver gives one."""
    device = info._handle
    if binary := cache.load("opencl", key):
        with suppress(cl.Error):  # a driver may reject its own binary, and the source is still there
            program = cl._cl._Program(context, [device], [binary])
            program._build(options=options, devices=[device])
            return program, binary
    program, binary = cl._cl._Program(context, source), b""
    try:
        program._build(options=options, devices=[device])
    except cl.Error as error:
        log = program.get_build_info(device, cl.program_build_info.LOG).strip()
        raise DeviceError(f"{info.driver} could not compile a kernel ({error}):\n{log}") from None
    with suppress(cl.Error):
        binary = bytes(program.get_info(cl.program_info.BINARIES)[0])
        cache.store("opencl", key, binary)
    return program, binary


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
