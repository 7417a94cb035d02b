// Internal interface, open to autograd/, ops/src/attention/.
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

// Each fills a contiguous `out`, and cannot fail.
namespace kernels {

/// Multiples of 2^-bits in [0, 1), for each part of a complex number. A Float64 takes all 53.
void draw_uniform(Stream stream, const Tensor& out, int bits = 53);

/// Of variance one.
void draw_normal(Stream stream, const Tensor& out);

/// `p` is in [0, 1], and is rounded to a multiple of 2^-32.
void draw_bernoulli(Stream stream, const Tensor& out, double p);
/// Elements [first, first + count) of that draw, on this thread. T is float or double.
template <class T>
void draw_bernoulli_part(Stream stream, T* out, uint64_t first, int64_t count, double p);
/// `chances` is contiguous and floating.
void draw_bernoulli(Stream stream, const Tensor& out, const Tensor& chances);

/// Uniform on [low, high), which is not empty.
void draw_integers(Stream stream, const Tensor& out, int64_t low, int64_t high);

/// `out` is Int64.
void draw_permutation(Stream stream, const Tensor& out);

}  // namespace kernels
}  // namespace tapegrad
