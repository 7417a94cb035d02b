#pragma once

// Modules, layers, losses, batching and checkpoints.

#include <tapegrad/nn/activations.h>
#include <tapegrad/nn/attention.h>
#include <tapegrad/nn/batches.h>
#include <tapegrad/nn/checkpoint.h>
#include <tapegrad/nn/containers.h>
#include <tapegrad/nn/convolution.h>
#include <tapegrad/nn/gradcheck.h>
#include <tapegrad/nn/init.h>
#include <tapegrad/nn/layers.h>
#include <tapegrad/nn/losses.h>
#include <tapegrad/nn/module.h>
#include <tapegrad/nn/normalization.h>
#include <tapegrad/nn/progress_bar.h>
#include <tapegrad/nn/recurrent.h>
