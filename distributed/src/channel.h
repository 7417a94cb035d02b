#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <vector>

namespace tapegrad::detail {

/// Longer transfers are cut up: MPI counts in `int`, and a reduction holds a copy of one message.
inline constexpr int64_t kLargestMessage = int64_t{32} << 20;

/// A number of bytes or elements for each rank.
using Counts = std::vector<int64_t>;

/// Moves bytes between all ranks, on a communicator of its own. A fault in MPI ends the job.
class Channel {
 public:
  Channel();
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  int64_t rank() const noexcept { return rank_; }
  int64_t size() const noexcept { return size_; }
  int64_t bytes_sent() const noexcept { return bytes_sent_; }

  /// False once a rank has left, or the program has ended MPI.
  bool is_open() const noexcept;
  void close() noexcept { closed_ = true; }

  void broadcast(void* data, int64_t bytes, int64_t root);

  /// `all` has a block for each rank, end to end. Each fills in its own and gets the others.
  void all_gather(void* all, const Counts& bytes);

  /// The same for lists of numbers of equal length.
  std::vector<int64_t> all_gather_numbers(const std::vector<int64_t>& own);

  /// Sends each rank its block of `blocks`, which total at most kLargestMessage bytes. `received`
  /// gets this rank's block from every rank.
  void all_to_all(const void* blocks, const Counts& bytes, void* received);

  /// Runs `transfer`, which the other ranks are running too. They could not be told of an
  /// exception, and would wait for ever, so an exception aborts the job.
  template <class Transfer>
  auto run_or_abort(Transfer transfer) {
    try {
      return transfer();
    } catch (const std::exception& error) {
      if (size_ > 1) abort(error);
      throw;
    }
  }

 private:
  void abort(const std::exception& error) const;

  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int64_t bytes_sent_ = 0;
  bool closed_ = false;
};

}  // namespace tapegrad::detail
