"""The optional abilities of a device. The values are stored in profile files, so they never change."""

from enum import StrEnum, auto


class Feature(StrEnum):
    INT8 = auto()
    INT16 = auto()
    INT64 = auto()
    FLOAT16 = auto()
    BFLOAT16 = auto()
    FLOAT64 = auto()

    # Loads and stores of narrow elements, which a device may offer without arithmetic on them.
    STORAGE8 = auto()
    STORAGE16 = auto()
    UNIFORM8 = auto()
    UNIFORM16 = auto()
    PUSH_CONSTANT8 = auto()
    PUSH_CONSTANT16 = auto()

    BUFFER_INT64_ATOMICS = auto()
    SHARED_INT64_ATOMICS = auto()
    BUFFER_FLOAT32_ATOMIC_EXCHANGE = auto()
    SHARED_FLOAT32_ATOMIC_EXCHANGE = auto()
    BUFFER_FLOAT32_ATOMIC_ADD = auto()
    SHARED_FLOAT32_ATOMIC_ADD = auto()
    BUFFER_FLOAT32_ATOMIC_MIN_MAX = auto()
    SHARED_FLOAT32_ATOMIC_MIN_MAX = auto()
    BUFFER_FLOAT64_ATOMIC_EXCHANGE = auto()
    SHARED_FLOAT64_ATOMIC_EXCHANGE = auto()
    BUFFER_FLOAT64_ATOMIC_ADD = auto()
    SHARED_FLOAT64_ATOMIC_ADD = auto()
    BUFFER_FLOAT64_ATOMIC_MIN_MAX = auto()
    SHARED_FLOAT64_ATOMIC_MIN_MAX = auto()
    BUFFER_FLOAT16_ATOMICS = auto()
    SHARED_FLOAT16_ATOMICS = auto()

    SUBGROUP_BASIC = auto()
    SUBGROUP_VOTE = auto()
    SUBGROUP_BALLOT = auto()
    SUBGROUP_SHUFFLE = auto()
    SUBGROUP_SHUFFLE_RELATIVE = auto()
    SUBGROUP_ARITHMETIC = auto()
    SUBGROUP_CLUSTERED = auto()
    SUBGROUP_QUAD = auto()
    SUBGROUP_EXTENDED_TYPES = auto()  # subgroup operations on 8-, 16- and 64-bit integers and float16

    COOPERATIVE_MATRIX = auto()  # matrix units whose fragments are opaque
    WARP_MATRIX = auto()  # matrix units whose fragments have a documented layout in registers
    WARPGROUP_MATRIX = auto()  # matrix units that four warps drive together, reading shared memory
    BYTE_DOT_PRODUCT = auto()  # a fast instruction for the dot product of two words of four int8s
    ASYNC_COPY = auto()  # copies from a buffer to shared memory that bypass registers
    TENSOR_COPY = auto()  # an engine that copies whole tiles, to one group or to a cluster of them

    BUFFER_ADDRESS = auto()
    VARIABLE_POINTERS = auto()  # into storage buffers
    SHARED_VARIABLE_POINTERS = auto()
    MEMORY_MODEL = auto()

    MATH_LIBRARY = auto()  # exp, sin, erf and the rest, accurate to a few ulp over their whole domain
    MULTIPLY_HIGH = auto()  # a trustworthy instruction for the high word of a 32-bit product
    FLOAT_CONTROLS = auto()  # can be told to preserve float32 infinities, NaN and signed zero
    FLOAT64_CONTROLS = auto()  # likewise for float64
    FLOAT16_ROUNDING = auto()  # can be told to round to the nearest float16
    LONG_LOOPS = auto()  # does not end loops on its own after 65,535 iterations

    def __repr__(self) -> str:
        return repr(self.value)
