#pragma once

// Optimizers, gradient clipping and learning-rate schedules.

#include <tapegrad/optim/clipping.h>
#include <tapegrad/optim/custom.h>
#include <tapegrad/optim/lbfgs.h>
#include <tapegrad/optim/optimizer.h>
#include <tapegrad/optim/optimizers.h>
#include <tapegrad/optim/schedules.h>
