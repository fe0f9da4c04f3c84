"""The one table of what passes must know about opcodes, beyond what SPIR-V's grammar says.

An opcode that is not listed has no traits, so passes copy it and assume nothing. Caulk's own opcodes are:

    Break, Continue           leave, or go round, the innermost loop
    BreakSwitch               leave the innermost switch
    Goto                      ends a stretch while a group is being folded; never seen by another pass
    Argument                  a value that the front end has yet to place; never seen by a pass
    StandIn, StandInEffect    a tile, or a use of one, while the front end surveys them; likewise
    SumOverGroup              `group_sum`, while the front end differentiates a kernel; likewise
    MultiplyHigh              the high word of the product of two unsigned words
    Polynomial                of its first operand, with the rest as coefficients, lowest power first
    Warp…, Async…, Tensor…    NVIDIA's matrix units and copy engines, which `_codegen/ptx.py` describes
"""

from collections.abc import Iterator, Sequence
from functools import cache
from operator import ge, gt, le, lt
from typing import NamedTuple

from caulk._target import Feature

SUBGROUP_PREFIX = "GroupNonUniform"
# The comparisons, each of which follows S, U or FOrd.
ORDERS = {"LessThan": lt, "LessThanEqual": le, "GreaterThan": gt, "GreaterThanEqual": ge}
FLOAT_ATOMICS = {"AtomicFAddEXT": "add", "AtomicFMinEXT": "min_max", "AtomicFMaxEXT": "min_max"}  # by feature


class Opcode(NamedTuple):
    # For one that works lane by lane, the scalar types of its result and operands: i and j are integers,
    # f and g floats, and b is bool. Types with the same letter have the same width.
    signature: str = ""
    feature: Feature | None = None  # what it needs, whatever its types
    pure: bool = False  # the result depends on the operands alone, so two equal instructions are one
    cheap: bool = False  # pure, and worth evaluating on a path that would not have reached it
    commutative: bool = False
    signed: bool = False  # it reads integer operands as signed
    in_range: bool = False  # it sets no bit above the highest that its operands could have
    moves: bool = False  # it passes bits on without looking at them
    chains: bool = False  # it gives a pointer to a part of its first operand
    steps: bool = False  # and first moves that pointer along an array
    aliases: bool = False  # given a pointer, it gives one into the same variable
    derives: bool = False  # a pointer or an image that it gives can be worked out again from its operands
    untyped: bool = False  # it takes a pointer to any type
    reads: bool = False  # its only effect is to read memory
    writes: bool = False  # through its first operand
    atomic: bool = False
    collective: bool = False  # items must reach it together
    barrier: bool = False  # its last operand says which memory it orders
    jumps: bool = False  # it ends its block


def _subgroup(ops: str) -> str:
    return " ".join(SUBGROUP_PREFIX + op for op in ops.split())


def _orders(prefix: str) -> str:
    return " ".join(prefix + each for each in ORDERS)


# Opcodes, their signature, and their traits and feature. A name that ends in * stands for all that begin so.
_ROWS = [
    ("IAdd IMul", "i=ii", "cheap commutative"),
    ("ISub", "i=ii", "cheap"),
    ("SNegate Not", "i=i", "cheap"),
    ("BitwiseAnd BitwiseOr BitwiseXor", "i=ii", "cheap commutative in_range"),
    ("ShiftLeftLogical", "i=ij", "cheap"),
    ("ShiftRightLogical", "i=ij", "cheap in_range"),
    ("ShiftRightArithmetic", "i=ij", "cheap signed"),
    ("UDiv UMod GLSL.UMin GLSL.UMax", "i=ii", "pure in_range"),
    ("SDiv SRem SMod GLSL.SMin GLSL.SMax", "i=ii", "pure signed"),
    ("GLSL.UClamp", "i=iii", "pure in_range"),
    ("GLSL.SClamp", "i=iii", "pure signed"),
    ("GLSL.SAbs GLSL.SSign", "i=i", "pure signed"),
    ("GLSL.FindILsb GLSL.FindUMsb", "i=j", "pure"),
    ("GLSL.FindSMsb", "i=j", "pure signed"),
    ("BitCount", "i=j", "cheap in_range"),
    ("BitReverse", "i=i", ""),
    ("BitFieldInsert", "i=ii", ""),  # an offset and a count follow, which are scalars
    ("BitFieldSExtract", "i=i", ""),
    ("BitFieldUExtract", "i=i", "in_range"),
    ("SMulExtended", "", "signed"),
    ("MultiplyHigh", "", "pure multiply_high"),
    (f"IEqual INotEqual {_orders('U')}", "b=ii", "cheap"),
    (_orders("S"), "b=ii", "cheap signed"),
    ("FAdd FSub FMul", "f=ff", "cheap"),
    ("FDiv", "f=ff", "pure"),
    ("FNegate GLSL.FAbs", "f=f", "cheap"),
    ("GLSL.Fma", "f=fff", "cheap"),
    ("GLSL.Ldexp", "f=fi", "pure signed"),
    ("GLSL.Modf GLSL.Frexp", "", ""),  # they write through a pointer
    ("GLSL.* Polynomial Argument StandIn SumOverGroup", "", "pure"),
    ("CL.*", "", "pure math_library"),
    (f"FOrdEqual FUnordNotEqual {_orders('FOrd')}", "b=ff", "cheap"),
    ("IsNan IsInf", "b=f", "cheap"),
    ("LogicalAnd LogicalOr", "b=bb", "cheap commutative"),
    ("LogicalEqual LogicalNotEqual", "b=bb", "cheap"),
    ("LogicalNot", "b=b", "cheap"),
    ("UConvert", "i=j", "cheap"),
    ("SConvert", "i=j", "cheap signed"),
    ("FConvert", "f=g", "cheap"),
    ("ConvertFToS ConvertFToU", "i=f", "cheap"),
    ("ConvertUToF", "f=i", "cheap"),
    ("ConvertSToF", "f=i", "cheap signed"),
    ("Bitcast", "", "cheap"),
    ("Select", "", "cheap moves derives"),
    ("CompositeConstruct CompositeExtract CompositeInsert", "", "cheap moves"),
    ("VectorShuffle VectorExtractDynamic VectorInsertDynamic CopyLogical CopyMemory Undef", "", "moves"),
    ("FunctionCall PtrEqual PtrNotEqual ReadClockKHR", "", "moves"),
    ("ArrayLength ExtInst", "", "moves untyped"),
    ("Image SampledImage ImageTexelPointer", "", "derives"),
    ("CopyObject", "", "cheap moves aliases"),
    ("AccessChain", "", "cheap moves aliases chains"),
    ("InBoundsAccessChain", "", "moves aliases chains"),
    ("PtrAccessChain InBoundsPtrAccessChain", "", "moves aliases chains steps"),
    ("Load", "", "moves reads"),
    ("Store", "", "moves writes"),
    ("AtomicLoad", "", "atomic"),
    ("AtomicSMin AtomicSMax", "", "atomic writes signed"),
    ("Atomic*", "", "atomic writes"),
    ("Break Continue BreakSwitch Goto Return Unreachable", "", "jumps"),
    ("ReturnValue", "", "jumps moves"),
    (_subgroup("Elect"), "", "collective subgroup_basic"),
    (_subgroup("All Any AllEqual"), "", "collective subgroup_vote"),
    (_subgroup("Broadcast BroadcastFirst"), "", "collective moves subgroup_ballot"),
    (_subgroup("Ballot* InverseBallot"), "", "collective subgroup_ballot"),
    (_subgroup("Shuffle ShuffleXor"), "", "collective moves subgroup_shuffle"),
    (_subgroup("ShuffleUp ShuffleDown"), "", "collective moves subgroup_shuffle_relative"),
    (_subgroup("QuadBroadcast QuadSwap"), "", "collective moves subgroup_quad"),
    (_subgroup("RotateKHR"), "", "collective moves"),
    (_subgroup("IAdd FAdd IMul FMul SMin UMin FMin SMax UMax FMax"), "", "collective subgroup_arithmetic"),
    (_subgroup("Bitwise* Logical*"), "", "collective subgroup_arithmetic"),
    ("ControlBarrier", "", "barrier collective"),
    ("MemoryBarrier", "", "barrier"),
    ("Group* Subgroup* ControlBarrier*", "", "collective"),
    ("CooperativeMatrixLoadKHR", "", "collective reads untyped cooperative_matrix"),
    ("CooperativeMatrixStoreKHR", "", "collective writes untyped cooperative_matrix"),
    ("CooperativeMatrix*", "", "collective cooperative_matrix"),
    ("WarpUniform", "", "pure warp_matrix"),
    ("Warpgroup*", "", "warpgroup_matrix"),
    ("Warp*", "", "warp_matrix"),
    ("Tensor*", "", "tensor_copy"),
    ("Async*", "", "async_copy"),
]


def _entries() -> Iterator[tuple[str, Opcode]]:
    for ops, signature, words in _ROWS:
        implied = set(words.replace("cheap", "cheap pure").replace("aliases", "aliases derives").split())
        feature = next((each for each in Feature if each in implied), None)
        entry = Opcode(signature, feature, **dict.fromkeys(implied - {feature}, True))
        yield from ((op, entry) for op in ops.split())


_TABLE = dict(_entries())


@cache
def opcode(op: str) -> Opcode:
    families = (entry for key, entry in _TABLE.items() if key.endswith("*") and op.startswith(key[:-1]))
    return _TABLE.get(op) or next(families, Opcode())


def atomic_operation(op: str) -> str:
    """What an atomic does, whatever its type: Add for both AtomicIAdd and AtomicFAddEXT."""
    name = op.removeprefix("Atomic").removesuffix("EXT")
    return name[1:] if name[1].isupper() else name


def order_of_extreme(name: str) -> str:
    """The comparison that holds when a minimum or maximum, such as SMin, gives its first operand."""
    return ("FOrd" if name[0] == "F" else name[0]) + ("LessThan" if name.endswith("Min") else "GreaterThan")


def ends_in_jump(block: Sequence[object]) -> bool:
    return bool(block) and opcode(getattr(block[-1], "op", "")).jumps


# Scopes and memory semantics, as SPIR-V numbers them.
DEVICE_SCOPE, GROUP_SCOPE, SUBGROUP_SCOPE = 1, 2, 3
QUEUE_FAMILY_SCOPE = 5  # what Vulkan's memory model offers in place of the device's scope
RELAXED, ACQUIRE_RELEASE, BUFFER_MEMORY, SHARED_MEMORY = 0, 0x8, 0x40, 0x100
REDUCE, INCLUSIVE_SCAN, EXCLUSIVE_SCAN, CLUSTERED_REDUCE = range(4)
UNROLL, DONT_UNROLL = 0x1, 0x2  # in a loop's control
