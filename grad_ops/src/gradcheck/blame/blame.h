#pragma once

#include "grad_ops/src/gradcheck/differences/findings.h"

// Note [Blame]
// The library's own rules are checked by its tests, so a wrong gradient is the work of a custom op,
// a hook or a *cut*: a tracked value that was used without its history. The function is called a
// few more times under a Witness. A call at the point lists these, and a backward pass shows which
// lie between the failing input and output. A call one step away shows how their values move.
//
// A custom op is checked from inside a further call, just before its own forward, while all that
// it has captured is alive. A hook is at fault if it changes a gradient. A cut is if, with its
// values frozen as they were at the point, differences give what backward gave.
//
// Differences of a whole function may be blind where those of one op are not. So an op that proves
// wrong along the way that its inputs move also overturns an inconclusive check, or a blind pass.
namespace tapegrad {

/// Fills in the report's op, site and diagnosis. Returns whether it found a cause.
bool assign_blame(const Probe& probe, Findings& findings);

}  // namespace tapegrad
