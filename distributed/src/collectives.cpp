#include "distributed/src/collectives.h"

#include <tapegrad/arrays.h>
#include <tapegrad/creation.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <numeric>

namespace tapegrad::detail {
namespace {

Counts in_bytes(Counts lengths, DType dtype) {
  for (int64_t& length : lengths) length *= element_size(dtype);
  return lengths;
}

Slice block_of_rank(const Counts& lengths, int64_t rank) {
  const int64_t start = std::reduce(lengths.begin(), lengths.begin() + rank);
  return {start, start + lengths[rank]};
}

Tensor combine(const Tensor& by_rank, Reduce reduce) {
  switch (reduce) {
    case Reduce::Add: return sum(by_rank, 0);
    case Reduce::Mul: return prod(by_rank, 0);
    case Reduce::Mean: return mean(by_rank, 0);
    case Reduce::Amin: return min(by_rank, 0);
    case Reduce::Amax: return max(by_rank, 0);
    default: return by_rank[-1];
  }
}

void reduce_message(Channel& channel, const Tensor& message, Reduce reduce) {
  Counts lengths(channel.size());
  for (int64_t rank = 0; rank < channel.size(); ++rank) {
    lengths[rank] = (message.numel() + rank) / channel.size();
  }
  const Counts bytes = in_bytes(lengths, message.dtype());
  const Tensor by_rank = empty({channel.size(), lengths[channel.rank()]}, message.dtype());
  channel.all_to_all(message.data<void>(), bytes, by_rank.data<void>());
  message.at(block_of_rank(lengths, channel.rank())) = combine(by_rank, reduce);
  channel.all_gather(message.data<void>(), bytes);
}

}  // namespace

Tensor pack(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> flat;
  flat.reserve(tensors.size());
  for (const Tensor& x : tensors) flat.push_back(reshape(x, {x.numel()}));
  return concat(flat);
}

std::vector<Tensor> unpack(const Tensor& packed, const std::vector<Tensor>& like) {
  std::vector<Tensor> views;
  int64_t start = 0;
  for (const Tensor& x : like) {
    views.push_back(reshape(packed[Slice(start, start + x.numel())], x.shape()).detach());
    start += x.numel();
  }
  return views;
}

void reduce_packed(Channel& channel, const Tensor& packed, Reduce reduce) {
  const int64_t longest = kLargestMessage / element_size(packed.dtype());
  for (int64_t start = 0; start < packed.numel(); start += longest) {
    reduce_message(channel, packed[Slice(start, start + longest)], reduce);
  }
}

Tensor gather_packed(Channel& channel, const Tensor& packed, const Counts& lengths) {
  Tensor all = empty({std::reduce(lengths.begin(), lengths.end())}, packed.dtype());
  all.at(block_of_rank(lengths, channel.rank())) = packed;
  channel.all_gather(all.data<void>(), in_bytes(lengths, all.dtype()));
  return all;
}

}  // namespace tapegrad::detail
