#include "distributed/src/channel.h"

#include <tapegrad/errors.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <numeric>

namespace tapegrad::detail {
namespace {

constinit std::atomic<int> open_channels{0};

constinit std::atomic<bool> is_exiting{false};
/// The process that opened the first channel.
constinit std::atomic<pid_t> rank_process{0};

/// For a forked child it has: the child must not speak for the rank, not even as it exits.
bool mpi_has_ended() {
  if (rank_process != 0 && rank_process != getpid()) return true;
  int ended = 0;
  MPI_Finalized(&ended);
  return ended != 0;
}

/// A rank that exits with a channel open has not told the others. Ending MPI would wait for them,
/// whereas not ending it makes mpirun stop the job. A static object may yet close the channel.
void end_mpi_if_done() {
  if (is_exiting && open_channels == 0 && !mpi_has_ended()) MPI_Finalize();
}

void start_mpi() {
  if (mpi_has_ended()) {
    throw Error(
        "World: MPI cannot start again; make it before MPI_Finalize, and not in a forked child");
  }
  rank_process = getpid();
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) return;
  int granted = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted);
  std::atexit([] {
    is_exiting = true;
    end_mpi_if_done();
  });
}

/// Blocks that lie end to end, as MPI wants them described.
struct Blocks {
  explicit Blocks(const Counts& bytes) : sizes(bytes.begin(), bytes.end()), starts(bytes.size()) {
    std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
  }

  std::vector<int> sizes;
  std::vector<int> starts;
};

int64_t total(const Counts& bytes) { return std::reduce(bytes.begin(), bytes.end()); }

}  // namespace

Channel::Channel() {
  start_mpi();
  MPI_Comm_dup(MPI_COMM_WORLD, &communicator_);
  MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(communicator_, &rank_);
  MPI_Comm_size(communicator_, &size_);
  ++open_channels;
}

Channel::~Channel() {
  if (!mpi_has_ended()) MPI_Comm_free(&communicator_);
  --open_channels;
  end_mpi_if_done();
}

bool Channel::is_open() const noexcept { return !closed_ && !mpi_has_ended(); }

void Channel::broadcast(void* data, int64_t bytes, int64_t root) {
  for (int64_t done = 0; done < bytes; done += kLargestMessage) {
    const auto size = static_cast<int>(std::min(kLargestMessage, bytes - done));
    MPI_Bcast(static_cast<std::byte*>(data) + done, size, MPI_BYTE, static_cast<int>(root),
              communicator_);
  }
  if (root == rank_) bytes_sent_ += bytes * (size_ - 1);
}

void Channel::all_gather(void* all, const Counts& bytes) {
  if (total(bytes) > kLargestMessage) {
    auto* block = static_cast<std::byte*>(all);
    for (int root = 0; root < size_; block += bytes[root++]) broadcast(block, bytes[root], root);
  } else if (total(bytes) > 0) {
    const Blocks blocks(bytes);
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, all, blocks.sizes.data(), blocks.starts.data(),
                   MPI_BYTE, communicator_);
    bytes_sent_ += bytes[rank_] * (size_ - 1);
  }
}

std::vector<int64_t> Channel::all_gather_numbers(const std::vector<int64_t>& own) {
  const auto length = static_cast<int64_t>(own.size());
  std::vector<int64_t> all(length * size_);
  std::copy(own.begin(), own.end(), all.begin() + length * rank_);
  all_gather(all.data(), Counts(size_, length * int64_t{sizeof(int64_t)}));
  return all;
}

void Channel::all_to_all(const void* blocks, const Counts& bytes, void* received) {
  const Blocks sent(bytes);
  const Blocks mine(Counts(size_, bytes[rank_]));
  MPI_Alltoallv(blocks, sent.sizes.data(), sent.starts.data(), MPI_BYTE, received,
                mine.sizes.data(), mine.starts.data(), MPI_BYTE, communicator_);
  bytes_sent_ += total(bytes) - bytes[rank_];
}

void Channel::abort(const std::exception& error) const {
  std::fprintf(stderr, "tapegrad: rank %d failed in the middle of a transfer: %s\n", rank_,
               error.what());
  MPI_Abort(communicator_, EXIT_FAILURE);
}

}  // namespace tapegrad::detail
