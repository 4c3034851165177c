#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "core/error.h"

namespace dpdemo {

// Carries chunks of bytes from rank to rank, in order: through shared memory, or through MPI. The ring
// (links/host_link.h) is the same on top of either, so both give the same bits.
class Transport {
 public:
  // One rank's part in one turn of the ring. Either half may be empty.
  struct Swap {
    int rank = 0;
    int to = 0;
    std::span<const std::byte> outgoing;
    int from = 0;
    int64_t incoming_bytes = 0;
  };
  using Use = std::function<void(const std::byte* arrived)>;

  virtual ~Transport() = default;

  virtual int ranks() const = 0;
  virtual int64_t chunk_bytes() const = 0;  // the most that a swap takes each way

  // Sends one chunk, and lends `use` the one that arrives. It waits until it can, or the run is abandoned.
  virtual void exchange(const Swap& swap, const Use& use) = 0;

 protected:
  static void check_size(const Swap& swap, int64_t arrived_bytes) {
    if (arrived_bytes == swap.incoming_bytes) return;
    fail(Failure::device, "the ranks are out of step: rank {} expected {} bytes from rank {}, which sent {}",
         swap.rank, swap.incoming_bytes, swap.from, arrived_bytes);
  }
};

}  // namespace dpdemo
