"""The Array API standard's functions, and a few more.

Each runs at once on Caulk or NumPy arrays, and fuses with its neighbours inside `ck.jit` and `ck.grad`.
"""

import sys
from typing import TYPE_CHECKING

from caulk._runtime.array.methods import Methods
from caulk.ops import (
    _convolution,
    _creation,
    _custom,
    _elementwise,
    _nn,
    _padding,
    _products,
    _reductions,
    _sets,
    _shapes,
    _types,
    fft,
    linalg,
)
from caulk.ops._convolution import *
from caulk.ops._creation import *
from caulk.ops._custom import *
from caulk.ops._elementwise import *
from caulk.ops._nn import *
from caulk.ops._numpy_names import explaining_absence
from caulk.ops._padding import *
from caulk.ops._products import *
from caulk.ops._reductions import *
from caulk.ops._sets import *
from caulk.ops._shapes import *
from caulk.ops._types import *

__all__ = ["fft", "linalg"]
__all__ += _convolution.__all__
__all__ += _creation.__all__
__all__ += _custom.__all__
__all__ += _elementwise.__all__
__all__ += _nn.__all__
__all__ += _padding.__all__
__all__ += _products.__all__
__all__ += _reductions.__all__
__all__ += _sets.__all__
__all__ += _shapes.__all__
__all__ += _types.__all__

Methods._namespace = sys.modules[__name__]
if not TYPE_CHECKING:  # which would then allow any name
    __getattr__ = explaining_absence(__name__)
