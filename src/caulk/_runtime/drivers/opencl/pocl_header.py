"""Spares PoCL its header of 18,000 lines, which is most of the time that it takes over a small kernel.

Defining the header's guard skips it, and the source then declares the few built-ins that it calls. Each has
all of its scalar overloads here, so that a call never converts its arguments to suit another.
"""

import re

OPTION = b" -D_OPENCL_H_"

_INTEGERS = "char uchar short ushort int uint long ulong"
_FLOATS = "float double"
_ATOMICS = "add sub xchg min max and or xor"
# Names, the types that T stands for, and a declaration.
_FAMILIES = [
    ("get_group_id get_local_id", "uint", "size_t __attribute__((const)) {}(T)"),
    ("barrier mem_fence", "cl_mem_fence_flags", "void __attribute__((convergent)) {}(T)"),
    ("sqrt floor ceil trunc rint fabs", _FLOATS, "T __attribute__((const)) {}(T)"),
    ("fma", _FLOATS, "T __attribute__((const)) {}(T, T, T)"),
    ("popcount clz", _INTEGERS, "T __attribute__((const)) {}(T)"),
    ("mul_hi", _INTEGERS, "T __attribute__((const)) {}(T, T)"),
    ("vstore_half_rte", _FLOATS, "void {}(T, size_t, __private half*)"),
    *(
        (f"vload_half{lanes}", f"float{lanes}", "T {}(size_t, const __private half*)")
        for lanes in ("", 2, 3, 4, 8, 16)
    ),
    *(
        (" ".join(prefix + name for name in names.split()), types, f"T {{}}(volatile {space} T*, {values})")
        for prefix, types in (("atomic_", "int uint"), ("atom_", "int uint long ulong"))
        for space in ("__global", "__local")
        for names, values in ((_ATOMICS, "T"), ("cmpxchg", "T, T"))
    ),
]


def with_declarations(source: str) -> str:
    called = set(re.findall(r"\b(\w+)\(", source))
    lines = [
        f"__attribute__((overloadable)) {declaration.replace('T', type).format(name)};"
        for names, types, declaration in _FAMILIES
        for name in sorted(called.intersection(names.split()))
        for type in types.split()
    ]
    return "\n".join([*lines, source])
