"""Targets that are known by name: the built-in profiles and NVIDIA's architectures."""

import os
import re
from functools import cache
from pathlib import Path

from caulk._errors import InputError, UnsupportedError
from caulk._target.features import Feature
from caulk._target.model import Limits, MatrixShape, Target
from caulk._target.profile_file import parse_profile

_PROFILES = Path(__file__).with_name("profiles")
_OLDEST_CUDA = (7, 5)  # NVRTC 13 compiles for nothing older

# The most shared memory that a block may opt in to, in KiB.
_CUDA_SHARED_KIB = {(7, 5): 64, (8, 0): 163, (8, 7): 163, (9, 0): 227, (10, 0): 227, (10, 3): 227}
_CUDA_FEATURES = """
    int8 int16 int64 float16 float64 storage8 storage16 buffer_int64_atomics shared_int64_atomics
    buffer_float32_atomic_exchange shared_float32_atomic_exchange buffer_float32_atomic_add
    shared_float32_atomic_add buffer_float64_atomic_add shared_float64_atomic_add subgroup_basic subgroup_vote
    subgroup_ballot subgroup_shuffle warp_matrix math_library multiply_high float_controls float64_controls
    float16_rounding long_loops
"""


def profile_names() -> list[str]:
    return sorted(path.stem for path in _PROFILES.glob("*.json"))


def named_target(name: str | os.PathLike[str]) -> Target:
    """The target for a profile's name, a profile file, or an NVIDIA architecture such as `sm_80`."""
    if not isinstance(name, str | os.PathLike):
        raise TypeError(f"a target is named by a string or a path, not by {type(name).__name__}")
    text = os.fspath(name)
    if text in profile_names():
        return _built_in(text)
    if match := re.fullmatch(r"sm_(\d+)(\d)a?", text):
        return cuda_target((int(match[1]), int(match[2])))
    try:
        return parse_profile(Path(text).read_bytes(), text)
    except OSError as error:
        raise InputError(
            f"{text!r} is neither a built-in profile nor a readable profile file ({error.strerror})",
            hint=f"The profiles are {', '.join(profile_names())}; NVIDIA architectures are written sm_80.",
        ) from None


@cache
def _built_in(name: str) -> Target:
    return parse_profile((_PROFILES / f"{name}.json").read_bytes(), name)


@cache
def cuda_target(capability: tuple[int, int]) -> Target:
    name = "sm_{}{}".format(*capability)
    if capability < _OLDEST_CUDA:
        raise UnsupportedError(
            f"CUDA needs sm_75 or newer, not {name}", hint="Older NVIDIA cards run through Vulkan or OpenCL."
        )
    features = set(map(Feature, _CUDA_FEATURES.split()))
    matrices = [MatrixShape(16, 8, 8, "float16", "float32"), MatrixShape(8, 8, 16, "int8", "int32")]
    if capability >= (8, 0):
        features |= {Feature.BFLOAT16, Feature.ASYNC_COPY}
        matrices += [MatrixShape(16, 8, 16, operand, "float32") for operand in ("float16", "bfloat16")]
        matrices += [MatrixShape(16, 8, 8, "tf32", "float32"), MatrixShape(16, 8, 32, "int8", "int32")]
        matrices.append(MatrixShape(8, 8, 4, "float64", "float64"))
    if capability >= (9, 0):
        matrices.append(MatrixShape(16, 8, 8, "float64", "float64"))
    if capability == (9, 0):
        features |= {Feature.WARPGROUP_MATRIX, Feature.TENSOR_COPY}
    limits = Limits(
        group_items=1024,
        group_counts=(2**31 - 1, 65535, 65535),
        shared_bytes=_CUDA_SHARED_KIB.get(capability, 99) * 1024,
        # A kernel has 4 KiB for its parameters: half for pointers and half for scalars.
        storage_buffers=256,
        push_constant_bytes=2048,
        buffer_bytes=2**40,
        subgroup_size=32,
    )
    return Target(name, "cuda", capability, frozenset(features), limits, "large", tuple(matrices))
