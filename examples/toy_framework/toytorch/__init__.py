"""A small framework with PyTorch's spelling, which leaves storage and autograd to tapegrad."""

from tapegrad import bool as bool
from tapegrad import float32 as float32
from tapegrad import float64 as float64
from tapegrad import int64 as int64
from tapegrad import manual_seed as manual_seed
from tapegrad import no_grad as no_grad
from toytorch import nn as nn
from toytorch import optim as optim
from toytorch._tensor import Tensor as Tensor
from toytorch._tensor import cat as cat
from toytorch._tensor import from_numpy as from_numpy
from toytorch._tensor import tensor as tensor
from toytorch._tensor import zeros as zeros
from toytorch._tensor import zeros_like as zeros_like
