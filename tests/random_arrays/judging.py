"""Compares a result with the reference's, allowing for the departures that the manual lists and no others."""

import numpy as np

from random_arrays.calls import CREATING, ELEMENTWISE

GIVE_INT32 = {"argmax", "argmin", "argsort", "count_nonzero", "nonzero", "searchsorted", "linalg.matrix_rank"}
DEFAULTS = {"float64": "float32", "complex128": "complex64", "int64": "int32"}
ANY_ZERO = {"maximum", "minimum", "clip", "sign"}  # the standard fixes no sign for it
ANY_INFINITY = {"sin", "sinh"}  # nor for an infinity beside a NaN


def _arrays(result):
    results = result if isinstance(result, tuple | list) else [result]
    return [np.from_dlpack(each, device="cpu") for each in results]


def _expected_dtype(name, args, kwargs, at, dtype):
    is_from_python = name in CREATING or (name == "asarray" and not isinstance(args[0], np.ndarray))
    is_index = name in GIVE_INT32 or (name.startswith("unique") and at > 0)
    return (
        np.dtype(DEFAULTS.get(dtype.name, dtype))
        if is_index or (is_from_python and "dtype" not in kwargs)
        else dtype
    )


def _squared(basis):
    return basis.conj().mT @ basis


def _invariants(name, arrays):
    """What is unique of a result that is not."""
    if name == "linalg.eigh":
        values, vectors = arrays
        return values, vectors * values[..., None, :] @ vectors.conj().mT, _squared(vectors)
    if name == "linalg.svd":
        u, s, vh = arrays
        return (
            s,
            u[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :],
            _squared(u),
            _squared(vh.mT),
        )
    if name.startswith("unique"):  # whose order is free
        values, *others = arrays
        counts = [] if name in ("unique_values", "unique_inverse") else [np.repeat(values, others.pop())]
        rebuilt = [values[others.pop()]] if others else []
        return *map(np.sort, (values, *counts, *others)), *rebuilt
    return [] if name.startswith("empty") else arrays


def _are_close(name, found, expected):
    if found.dtype.kind not in "fc":
        return found == expected
    eps, expected = np.finfo(found.dtype).eps, expected.astype(found.dtype)
    sizes = np.hypot(*(np.nan_to_num(abs(each), nan=0, posinf=0) for each in (expected.real, expected.imag)))
    is_elementwise = name in ELEMENTWISE or (name.startswith("__") and name != "__matmul__")
    is_complex = found.dtype.kind == "c"
    if is_elementwise:
        allowed = (64 if "pow" in name and is_complex else 8) * eps * sizes
    else:
        allowed = 64 * eps * max(sizes.max(initial=0), 1)
    allowed = allowed + np.finfo(found.dtype).smallest_normal  # below which a device may flush to zero
    real, imag = (
        (a == b) | (abs(a - b) <= allowed) | (np.isnan(a) & np.isnan(b))
        for a, b in ((found.real, expected.real), (found.imag, expected.imag))
    )
    if is_complex and name in ANY_INFINITY:
        real, imag = (
            (real & imag) | (np.isnan(found) & np.isnan(expected) & np.isinf(found) & np.isinf(expected)),
            True,
        )
    if is_elementwise and not is_complex and name not in ANY_ZERO:
        real &= (expected != 0) | (np.signbit(found) == np.signbit(expected))
    return real & imag


def disagreement(name, args, kwargs, found, expected):
    if getattr(found, "_fields", None) != getattr(expected, "_fields", None):
        return f"the fields of {found} are not those of {expected}"
    ours, theirs = _arrays(found), _arrays(expected)
    wanted = [
        (each.shape, _expected_dtype(name, args, kwargs, at, each.dtype)) for at, each in enumerate(theirs)
    ]
    if [(each.shape, each.dtype) for each in ours] != wanted:
        return f"{[(each.shape, each.dtype) for each in ours]} is not {wanted}"
    with np.errstate(all="ignore"):
        for a, b in zip(_invariants(name, ours), _invariants(name, theirs), strict=True):
            a, b = np.asarray(a), np.asarray(b)
            if a.shape != b.shape:
                return f"{a!r} is not {b!r}"
            if (wrong := ~_are_close(name, a, b)).any():
                return f"at {np.argwhere(wrong).tolist()}, {a[wrong]} is not {b[wrong]}"
    return None
