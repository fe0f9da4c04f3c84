"""Derives a module's capabilities and extensions from what it contains."""

from caulk._ir.contents import Contents
from caulk._ir.needs import FLOAT_MODES, float_atomic_feature, needs_of
from caulk._ir.nodes import Instruction, Module
from caulk._ir.opcodes import FLOAT_ATOMICS
from caulk._ir.types import BF16, Opaque, Pointer, lanes_of, width_of
from caulk._spirv import grammar
from caulk._target import Feature

FOR_FEATURE = {
    Feature.INT8: "Int8",
    Feature.INT16: "Int16",
    Feature.INT64: "Int64",
    Feature.FLOAT16: "Float16",
    Feature.BFLOAT16: "BFloat16TypeKHR",
    Feature.FLOAT64: "Float64",
    Feature.STORAGE8: "StorageBuffer8BitAccess",
    Feature.STORAGE16: "StorageBuffer16BitAccess",
    Feature.UNIFORM8: "UniformAndStorageBuffer8BitAccess",
    Feature.UNIFORM16: "UniformAndStorageBuffer16BitAccess",
    Feature.PUSH_CONSTANT8: "StoragePushConstant8",
    Feature.PUSH_CONSTANT16: "StoragePushConstant16",
    Feature.BUFFER_INT64_ATOMICS: "Int64Atomics",
    Feature.SHARED_INT64_ATOMICS: "Int64Atomics",
    Feature.SUBGROUP_BASIC: "GroupNonUniform",
    Feature.SUBGROUP_VOTE: "GroupNonUniformVote",
    Feature.SUBGROUP_BALLOT: "GroupNonUniformBallot",
    Feature.SUBGROUP_SHUFFLE: "GroupNonUniformShuffle",
    Feature.SUBGROUP_SHUFFLE_RELATIVE: "GroupNonUniformShuffleRelative",
    Feature.SUBGROUP_ARITHMETIC: "GroupNonUniformArithmetic",
    Feature.SUBGROUP_CLUSTERED: "GroupNonUniformClustered",
    Feature.SUBGROUP_QUAD: "GroupNonUniformQuad",
    Feature.COOPERATIVE_MATRIX: "CooperativeMatrixKHR",
    Feature.MEMORY_MODEL: "VulkanMemoryModel",
}


def _float_atomic_name(width: int, kind: str) -> str:
    return f"AtomicFloat{width}{kind.title().replace('_', '')}EXT"


FLOAT_ATOMIC_CAPABILITIES = {
    _float_atomic_name(width, kind): [float_atomic_feature(at, width, kind) for at in ("buffer", "shared")]
    for width in (16, 32, 64)
    for kind in FLOAT_ATOMICS.values()
}
# Declared exactly when used, so that a pass need only remove the uses.
DERIVED = frozenset(
    {*FOR_FEATURE.values(), *FLOAT_ATOMIC_CAPABILITIES, *FLOAT_MODES, "BFloat16CooperativeMatrixKHR"}
)


def requirements(module: Module, contents: Contents) -> tuple[list[str], list[str]]:
    """The capabilities and the extensions to declare."""
    table = grammar.by_name("Capability")
    capabilities = {"Shader", *(module.capabilities - DERIVED), *_derived(module, contents)}
    extensions = module.extensions - {
        name for each in DERIVED - capabilities for name in table[each].extensions
    }
    for entry in map(table.__getitem__, capabilities):
        is_core = entry.version is not None and entry.version <= module.version
        if not is_core and extensions.isdisjoint(entry.extensions):
            extensions |= set(entry.extensions[-1:])
    if "AtomicFloat16AddEXT" in capabilities:
        extensions |= {"SPV_EXT_shader_atomic_float_add"}
    if module.version < (1, 6) and any(map(_is_non_semantic, contents.instructions)):
        extensions |= {"SPV_KHR_non_semantic_info"}
    storage_classes = {type.storage for type in contents.types if isinstance(type, Pointer)}
    if module.version < (1, 3) and "StorageBuffer" in storage_classes:
        extensions |= {"SPV_KHR_storage_buffer_storage_class"}
    return sorted(capabilities, key=lambda name: table[name].number), sorted(extensions)


def _is_non_semantic(instruction: Instruction) -> bool:
    return instruction.op == "ExtInst" and instruction.operands[0].startswith("NonSemantic.")


def _derived(module: Module, contents: Contents) -> set[str]:
    found = {FOR_FEATURE[feature] for feature in needs_of(module, contents) if feature in FOR_FEATURE}
    found |= {mode[0] for entry in module.entry_points for mode in entry.modes if mode[0] in FLOAT_MODES}
    found |= {
        _float_atomic_name(width_of(each.type), FLOAT_ATOMICS[each.op])
        for each in contents.instructions
        if each.op in FLOAT_ATOMICS
    }
    if any(each.op == "SDot" and lanes_of(each.operands[0].type) == 1 for each in contents.instructions):
        found |= {"DotProduct", "DotProductInput4x8BitPacked"}
    if any(isinstance(type, Opaque) and BF16 in type.parts() for type in contents.types):
        found.add("BFloat16CooperativeMatrixKHR")
    return found
