#pragma once

#include <tapegrad/random.h>

#include <cstdint>

// Note [Random streams]
// Each call that draws gets a stream of 32-bit words to itself: word i is word i % 4 of
// Philox4x32-10 (Salmon et al., 2011), with the seed as key and (i / 4, offset) as counter. An
// element reads words fixed by its position, so threads need no coordination. Only integer and
// correctly rounded operations are used, so every instruction set gives the same bits.
namespace tapegrad {

using Stream = GeneratorState;

/// Advances `generator`. Call it once nothing else can throw.
Stream next_stream(Generator& generator);

namespace kernels {

/// Multiples of 2^-bits in [0, 1).
void draw_uniform(Stream stream, float* out, int64_t count, int bits);
void draw_uniform(Stream stream, double* out, int64_t count);

void draw_normal(Stream stream, float* out, int64_t count, double variance);
void draw_normal(Stream stream, double* out, int64_t count, double variance);

/// `p` is in [0, 1], and is rounded to a multiple of 2^-32.
void draw_bernoulli(Stream stream, bool* out, int64_t count, double p);
void draw_bernoulli(Stream stream, float* out, int64_t count, double p);

/// Uniform on [low, high), which is not empty.
void draw_integers(Stream stream, int64_t* out, int64_t count, int64_t low, int64_t high);

void draw_permutation(Stream stream, int64_t* out, int64_t count);

}  // namespace kernels
}  // namespace tapegrad
