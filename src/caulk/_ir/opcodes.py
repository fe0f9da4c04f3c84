"""What passes must know about opcodes that SPIR-V's grammar does not say.

Caulk's own opcodes:

    Break, Continue           leave, or go round, the innermost loop
    BreakSwitch               leave the innermost switch
    Argument                  a value that the front end has yet to place; never seen by a pass
    MultiplyHigh              the high word of the product of two unsigned words
    Polynomial                of its first operand, with the rest as coefficients, lowest power first
    Warp…, Async…, Tensor…    NVIDIA's matrix units and copy engines, which `_codegen/ptx.py` describes
"""


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


JUMPS = names("Break Continue BreakSwitch Return ReturnValue Unreachable")

INTEGER_COMPARISONS = names("""
    IEqual INotEqual ULessThan ULessThanEqual UGreaterThan UGreaterThanEqual
    SLessThan SLessThanEqual SGreaterThan SGreaterThanEqual
""")

ACCESS_CHAINS = names("AccessChain InBoundsAccessChain PtrAccessChain InBoundsPtrAccessChain")

# Safe to evaluate on a path that would not have reached them, and cheap enough to be worth it.
CHEAP = INTEGER_COMPARISONS | names("""
    IAdd ISub IMul SNegate Not BitwiseAnd BitwiseOr BitwiseXor ShiftLeftLogical ShiftRightLogical
    ShiftRightArithmetic FAdd FSub FMul FNegate FOrdEqual FUnordNotEqual FOrdLessThan FOrdLessThanEqual
    FOrdGreaterThan FOrdGreaterThanEqual IsNan IsInf LogicalAnd LogicalOr LogicalNot LogicalEqual
    LogicalNotEqual Select Bitcast UConvert SConvert FConvert ConvertFToS ConvertFToU ConvertSToF ConvertUToF
    CompositeConstruct CompositeExtract CompositeInsert CopyObject BitCount AccessChain GLSL.FAbs GLSL.Fma
""")

_PURE = CHEAP | names("UDiv SDiv UMod SRem SMod FDiv MultiplyHigh Polynomial Argument")
_WRITE_THROUGH_POINTER = names("GLSL.Modf GLSL.Frexp")
_READS = names("Load CooperativeMatrixLoadKHR")


def is_pure(op: str) -> bool:
    """Whether the result depends on the operands alone, so that two equal instructions are one."""
    return op in _PURE or (op.startswith(("CL.", "GLSL.")) and op not in _WRITE_THROUGH_POINTER)


def is_removable(op: str) -> bool:
    """Whether the instruction can go when nothing uses its result."""
    return op in _READS or is_pure(op)


def is_atomic(op: str) -> bool:
    return op.startswith("Atomic")


def writes_first_operand(op: str) -> bool:
    return op in ("Store", "CooperativeMatrixStoreKHR") or (is_atomic(op) and op != "AtomicLoad")


# Scopes and memory semantics, as SPIR-V numbers them.
DEVICE_SCOPE, GROUP_SCOPE, SUBGROUP_SCOPE = 1, 2, 3
QUEUE_FAMILY_SCOPE = 5  # what Vulkan's memory model offers in place of the device's scope
RELAXED, ACQUIRE_RELEASE, BUFFER_MEMORY, SHARED_MEMORY = 0, 0x8, 0x40, 0x100
REDUCE, INCLUSIVE_SCAN, EXCLUSIVE_SCAN, CLUSTERED_REDUCE = range(4)
