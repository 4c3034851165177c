#pragma once

#include <semaphore.h>

#include <array>

#include "core/units.h"
#include "links/transport.h"
#include "runtime/shared_array.h"

namespace dpdemo {

// A one-way queue of chunks from every rank to every other, in shared memory. Make it before forking the
// ranks.
class Channels final : public Transport {
 public:
  explicit Channels(int ranks);

  int ranks() const override { return ranks_; }
  int64_t chunk_bytes() const override { return slot_bytes; }
  void exchange(const Swap& swap, const Use& use) override;

 private:
  static constexpr int64_t slot_bytes = 256 * KiB;
  static constexpr int depth = 8;  // chunks that a sender can be ahead

  // The classic bounded buffer. Each counter is touched by one side alone, and the semaphores order the rest.
  struct Queue {
    sem_t free_slots;
    sem_t full_slots;
    int64_t written;
    int64_t taken;
    std::array<int64_t, depth> sizes;
    alignas(64) std::array<std::array<std::byte, slot_bytes>, depth> slots;
  };

  Queue& queue(int from, int to) const { return queues_[from * ranks_ + to]; }

  int ranks_;
  SharedArray<Queue> queues_;
};

}  // namespace dpdemo
