"""The Python array API standard, 2025.12, over tapegrad's tensors and with their gradients.

>>> import tapegrad as tg
>>> import tapegrad.array_api as xp
>>> weights = tg.ones(2, requires_grad=True)
>>> xp.sum(xp.asarray(weights) ** 2).tensor.backward()
>>> weights.grad.tolist()
[2.0, 2.0]
"""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from tapegrad import DType as _DType
from tapegrad.array_api import linalg as linalg
from tapegrad.array_api._array import API_VERSIONS as _API_VERSIONS
from tapegrad.array_api._array import Array as Array
from tapegrad.array_api._creation import *
from tapegrad.array_api._data_types import *
from tapegrad.array_api._elementwise import *
from tapegrad.array_api._info import __array_namespace_info__ as __array_namespace_info__
from tapegrad.array_api._manipulation import *
from tapegrad.array_api._searching import *
from tapegrad.array_api._statistics import *
from tapegrad.array_api.linalg import matmul as matmul
from tapegrad.array_api.linalg import matrix_transpose as matrix_transpose
from tapegrad.array_api.linalg import tensordot as tensordot
from tapegrad.array_api.linalg import vecdot as vecdot

__array_api_version__ = _API_VERSIONS[-1]

newaxis = None

bool = _DType.bool
uint8 = _DType.uint8
int8 = _DType.int8
int16 = _DType.int16
int32 = _DType.int32
int64 = _DType.int64
float32 = _DType.float32
float64 = _DType.float64
complex64 = _DType.complex64
complex128 = _DType.complex128
