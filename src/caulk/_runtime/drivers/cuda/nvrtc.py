"""Compiles CUDA C++ to machine code. This needs neither a GPU nor its driver."""

from functools import cache
from typing import Any

from caulk._errors import DeviceError
from caulk._system.cache import cached
from caulk._target import Target

_HINT = "Install Caulk's `cuda` extra (pip install cuda-bindings nvidia-cuda-nvrtc)."


def compile_cubin(source: str, target: Target) -> bytes:
    major, minor = target.version
    suffix = "a" if target.version == (9, 0) else ""  # only sm_90a has Hopper's warp-group instructions
    options = [f"--gpu-architecture=sm_{major}{minor}{suffix}".encode(), b"-std=c++17"]
    return cached("cuda", (source, *options, *version()), lambda: _compile(source, options)[0])


def version() -> tuple[int, int]:
    _, major, minor = _library().nvrtcVersion()
    return major, minor


def supports(capability: tuple[int, int]) -> bool:
    return capability[0] * 10 + capability[1] in _checked(_library().nvrtcGetSupportedArchs())


@cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # the first call loads the shared library
    except (ImportError, OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise DeviceError(f"NVRTC is not installed ({reason})", hint=_HINT) from None
    return nvrtc


def _compile(source: str, options: list[bytes]) -> tuple[bytes, str]:
    """The cubin, and what the compiler said."""
    nvrtc = _library()
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        text = log.rstrip(b"\0\n").decode(errors="replace")
        if status:
            raise DeviceError(f"NVRTC could not compile a kernel ({status.name}):\n{text}")
        return _read(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), text
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _read(program: Any, get_size: Any, get_content: Any) -> bytes:
    content = bytearray(_checked(get_size(program)))
    _checked(get_content(program, content))
    return bytes(content)


def _checked(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        raise DeviceError(f"NVRTC failed with {returned[0].name}")
    return returned[-1]
