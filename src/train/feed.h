#pragma once

#include <span>

#include "data/prefetcher.h"
#include "train/job.h"

namespace dpdemo {

// A device that has cores of its own shares them with these threads. Any other rank has its part of the
// host's.
int decoding_threads(const Job& job);

// Hands a device its micro-batches, one after another, from the stream that all ranks share. Each phase of a
// step gets the same samples.
class Feed {
 public:
  // It starts with the step after `steps_done`.
  Feed(const Job& job, int rank, int64_t steps_done);

  // `inbox` is the host's copy of the device's.
  void fill(std::span<std::byte> inbox);

 private:
  struct Cursor {
    int64_t steps_done = 0;
    size_t phase = 0;
    int64_t micro_batch = 0;
  };

  // The samples at the cursor, which then moves on.
  SampleRequest next(Cursor& cursor) const;

  const Job& job_;
  const Shard& shard_;
  const Inbox& inbox_;
  Cursor filled_;
  Cursor requested_;  // runs ahead
  Prefetcher prefetcher_;
};

}  // namespace dpdemo
