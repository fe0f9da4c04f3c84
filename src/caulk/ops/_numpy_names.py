"""Says what to write for a name that NumPy has and the Array API standard lacks."""

import sys
from collections.abc import Callable
from typing import NoReturn

import numpy as np

_INSTEAD = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{f"fft.{name}2": f"fft.{name}n" for name in ("fft", "ifft", "rfft", "irfft")},
    **{name: f"linalg.{name}" for name in ("cross", "diagonal", "outer", "trace")},
    **dict.fromkeys(("append", "concatenate", "hstack", "vstack"), "concat"),
    "absolute": "abs",
    "array": "asarray",
    "conjugate": "conj",
    "cumprod": "cumulative_prod",
    "cumsum": "cumulative_sum",
    "identity": "eye",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "linalg.lstsq": "linalg.pinv",
    "linalg.norm": "linalg.vector_norm",
    "mod": "remainder",
    "power": "pow",
    "ravel": "reshape",
    "right_shift": "bitwise_right_shift",
    "rint": "round",
    "swapaxes": "moveaxis",
    "transpose": "permute_dims",
    "unique": "unique_values",
}


def explaining_absence(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for `caulk.ops` or one of its extensions."""
    extension = module.partition("caulk.ops.")[2]
    peer = getattr(np, extension) if extension else np

    def refuse(name: str) -> NoReturn:
        path, message = f"{extension}.{name}".lstrip("."), f"module {module!r} has no attribute {name!r}"
        if path in _INSTEAD:
            message += f"; see ops.{_INSTEAD[path]}"
        elif isinstance(vars(peer).get(name), np.ufunc | type(np.sum)):
            message += f"; np.{path} takes Caulk's arrays, and computes on the host"
        raise AttributeError(message, name=name, obj=sys.modules[module])

    return refuse
