"""Lowers every SPIR-V file of a folder for some profiles, and checks each result without Caulk's help.

A result is *valid* if spirv-val accepts it, and if its capabilities and, at its constants' defaults, its
sizes are within the profile's. Where a warning says that the defaults are too large, they are frozen, as it
advises. The sweep fails if a result is not valid, or if a refusal names no cause. Verdicts are added to the
log as they come, and a second run takes up where the first stopped.

Usage: tools/drivers/on lavapipe python tools/sweep_shaders.py FOLDER LOG [--profile P]... [--every N]
"""

import argparse
import json
import re
import subprocess
import sys
import zlib
from collections import Counter
from math import prod
from pathlib import Path

import caulk as ck
from caulk import spirv

ALWAYS = {"Shader", "Matrix"}
SINCE_1_6 = {"DotProduct", "DotProductInputAll", "DotProductInput4x8BitPacked"}
FEATURES = {
    **{name: name.lower() for name in ("Int8", "Int16", "Int64", "Float16", "Float64")},
    **{f"StorageBuffer{bits}BitAccess": f"storage{bits}" for bits in (8, 16)},
    **{f"UniformAndStorageBuffer{bits}BitAccess": f"uniform{bits}" for bits in (8, 16)},
    **{f"StoragePushConstant{bits}": f"push_constant{bits}" for bits in (8, 16)},
    **{
        f"GroupNonUniform{name}": f"subgroup_{name.lower()}"
        for name in ("Vote", "Ballot", "Shuffle", "Arithmetic", "Clustered", "Quad")
    },
    "GroupNonUniform": "subgroup_basic",
    "GroupNonUniformShuffleRelative": "subgroup_shuffle_relative",
    "CooperativeMatrixKHR": "cooperative_matrix",
    "PhysicalStorageBufferAddresses": "buffer_address",
    "VariablePointersStorageBuffer": "variable_pointers",
    "VulkanMemoryModel": "memory_model",
    "RoundingModeRTE": "float16_rounding",
    "SignedZeroInfNanPreserve": "float_controls",
}
ENVIRONMENTS = {(1, 3): "vulkan1.1", (1, 5): "vulkan1.2", (1, 6): "vulkan1.3"}
TO_DEFAULTS = ("--freeze-spec-const", "--fold-spec-const-op-composite", "--skip-validation")


def through(code: bytes, *command: str) -> bytes:
    return subprocess.run([*command, "-"], input=code, capture_output=True, check=True).stdout


def sizes_in(listing: str) -> tuple[int, int]:
    """The items of a group, and the bytes of shared memory."""
    defined = {name: rest.split() for name, rest in re.findall(r"^ *(%\d+) = (.*)", listing, re.M)}

    def number(operand: str) -> int:
        return int(defined[operand][2]) if operand.startswith("%") else int(operand)

    def size(type: str) -> int:
        op, *operands = defined[type]
        if op in ("OpTypeArray", "OpTypeVector", "OpTypeMatrix"):
            return size(operands[0]) * number(operands[1])
        if op == "OpTypeStruct":
            return sum(map(size, operands))
        return int(operands[0]) // 8 if operands else 4

    builtin = re.search(r"OpDecorate (%\d+) BuiltIn WorkgroupSize", listing)
    lengths = defined[builtin[1]][2:] if builtin else re.findall(r"LocalSize(?:Id)? (.*)", listing)[0].split()
    shared = re.findall(r"OpVariable (%\d+) Workgroup", listing)
    return prod(map(number, lengths)), sum(size(defined[pointer][2]) for pointer in shared)


def fault_of(code: bytes, target: ck.Target) -> str:
    """Empty for a valid module."""
    try:
        through(code, "spirv-val", "--target-env", ENVIRONMENTS[target.version])
    except subprocess.CalledProcessError as error:
        return str(error.stderr.decode())
    listing = through(through(code, "spirv-opt", *TO_DEFAULTS, "-o", "-"), "spirv-dis", "--raw-id").decode()
    allowed = ALWAYS | {name for name, feature in FEATURES.items() if feature in target.features}
    allowed |= SINCE_1_6 if target.version >= (1, 6) else set()
    if foreign := set(re.findall(r"OpCapability (\w+)", listing)) - allowed:
        return f"it declares {', '.join(sorted(foreign))}"
    items, shared = sizes_in(listing)
    if items > target.limits.group_items or shared > target.limits.shared_bytes:
        return f"it has {items} items and {shared} bytes of shared memory"
    return ""


def judge(path: Path, profile: str) -> tuple[str, str]:
    try:
        lowered = spirv.lower(path, profile)
        if any(each.startswith("at their defaults") for each in lowered.warnings):
            defaults = {each.id: each.default for each in spirv.inspect(path).spec_constants}
            lowered = spirv.lower(path, profile, spec=defaults)
    except ck.UnsupportedError as error:
        return "refused", error.message.removeprefix(f"{path}: ")
    except ck.CaulkError as error:
        return "wrong", error.message
    fault = fault_of(lowered.code, lowered.target)
    return "wrong" if fault else "valid", fault


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("log", type=Path)
    parser.add_argument("--profile", action="append", help="by default, pi5 and minimal")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take about one file in N")
    options = parser.parse_args()
    paths = sorted(
        each for each in options.folder.glob("*.spv") if not zlib.crc32(each.name.encode()) % options.every
    )
    if not paths:
        parser.error(f"{options.folder} has no .spv files")
    lines = options.log.read_text().splitlines() if options.log.exists() else []
    known = {(name, profile): tuple(rest) for name, profile, *rest in map(json.loads, lines)}
    wrong = 0
    with options.log.open("a") as log:
        for profile in options.profile or ("pi5", "minimal"):
            for path in paths:
                if known.get((path.name, profile), ("wrong",))[0] == "wrong":
                    known[path.name, profile] = judge(path, profile)
                    print(json.dumps([path.name, profile, *known[path.name, profile]]), file=log, flush=True)
            verdicts = {path.name: known[path.name, profile] for path in paths}
            counts = Counter(verdict for verdict, _ in verdicts.values())
            print(f"{profile}: of {len(paths):,},", ", ".join(f"{n:,} {name}" for name, n in counts.items()))
            causes = Counter(cause for verdict, cause in verdicts.values() if verdict == "refused")
            for cause, count in causes.most_common():
                print(f"  {count:5,} {cause}")
            for name, (verdict, cause) in verdicts.items():
                if verdict == "wrong":
                    print(f"  WRONG {name}: {cause.strip()}")
            wrong += counts["wrong"]
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
