"""Modules, layers, losses, batching and checkpoints, with PyTorch's names and parameters."""

from tapegrad._training import Batches as Batches
from tapegrad._training import binary_cross_entropy as binary_cross_entropy
from tapegrad._training import binary_cross_entropy_with_logits as binary_cross_entropy_with_logits
from tapegrad._training import dropout as dropout
from tapegrad._training import huber_loss as huber_loss
from tapegrad._training import kl_div as kl_div
from tapegrad._training import l1_loss as l1_loss
from tapegrad._training import mse_loss as mse_loss
from tapegrad._training import nll_loss as nll_loss
from tapegrad._training import smooth_l1_loss as smooth_l1_loss
from tapegrad.nn import init as init
from tapegrad.nn._checkpoint import *
from tapegrad.nn._containers import *
from tapegrad.nn._convolution import *
from tapegrad.nn._layers import *
from tapegrad.nn._module import *
from tapegrad.nn._stateless import *
