"""An eager autograd tensor engine for CPUs.

>>> import tapegrad as tg
>>> table = tg.ones((3, 2), requires_grad=True)
>>> table.index_select([2, 0, 2]).sum().backward()
>>> table.grad.tolist()
[[1.0, 1.0], [0.0, 0.0], [2.0, 2.0]]
"""

from tapegrad._core import *
from tapegrad._core import __version__ as __version__

# isort: split
from tapegrad import _copying, _numpy_calls
from tapegrad import nn as nn
from tapegrad import optim as optim
from tapegrad._autograd import *
from tapegrad._check_gradient import *
from tapegrad._dtypes import DType as DType
from tapegrad._einsum import *
from tapegrad._fuse import *
from tapegrad._gradcheck import *
from tapegrad._guards import *
from tapegrad._meshgrid import *
from tapegrad._profiler import *
from tapegrad._results import *
from tapegrad.errors import *

_copying.register_reducers()
_numpy_calls.add_hooks()

bool = DType.bool
uint8 = DType.uint8
int8 = DType.int8
int16 = DType.int16
int32 = DType.int32
int64 = DType.int64
float16 = DType.float16
bfloat16 = DType.bfloat16
float32 = DType.float32
float64 = DType.float64
complex64 = DType.complex64
complex128 = DType.complex128
