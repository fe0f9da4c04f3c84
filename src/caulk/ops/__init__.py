"""Functions of arrays, under the names of the Array API standard where it has them.

Each runs at once on Caulk or NumPy arrays, and fuses with its neighbours inside `ck.jit` and `ck.grad`.
"""

from caulk._graph.tracing.arithmetic import matmul
from caulk.ops import _convolution, _creation, _custom, _elementwise, _nn, _reductions, _shapes
from caulk.ops._convolution import *
from caulk.ops._creation import *
from caulk.ops._custom import *
from caulk.ops._elementwise import *
from caulk.ops._nn import *
from caulk.ops._reductions import *
from caulk.ops._shapes import *

__all__ = ["matmul"]
__all__ += _convolution.__all__
__all__ += _creation.__all__
__all__ += _custom.__all__
__all__ += _elementwise.__all__
__all__ += _nn.__all__
__all__ += _reductions.__all__
__all__ += _shapes.__all__
