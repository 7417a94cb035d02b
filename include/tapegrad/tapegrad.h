#pragma once

// All of tapegrad but the opt-in <tapegrad/eigen.h>, <tapegrad/gtest.h> and
// <tapegrad/distributed.h>.

#include <tapegrad/arrays.h>
#include <tapegrad/attention.h>
#include <tapegrad/autograd.h>
#include <tapegrad/check_gradient.h>
#include <tapegrad/check_op.h>
#include <tapegrad/convolution.h>
#include <tapegrad/creation.h>
#include <tapegrad/custom_op.h>
#include <tapegrad/decompositions.h>
#include <tapegrad/derivatives.h>
#include <tapegrad/fuse.h>
#include <tapegrad/gradcheck.h>
#include <tapegrad/graphs.h>
#include <tapegrad/graphs_grad.h>
#include <tapegrad/indexing.h>
#include <tapegrad/indexing_grad.h>
#include <tapegrad/io.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/modes.h>
#include <tapegrad/nn.h>
#include <tapegrad/normalization.h>
#include <tapegrad/optim.h>
#include <tapegrad/profiler.h>
#include <tapegrad/random.h>
#include <tapegrad/recompute.h>
#include <tapegrad/reductions.h>
#include <tapegrad/runtime.h>
#include <tapegrad/softmax.h>
#include <tapegrad/sorting.h>
#include <tapegrad/tensor.h>
#include <tapegrad/views.h>
