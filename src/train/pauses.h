#pragma once

#include <atomic>
#include <chrono>

#include "train/job.h"

namespace dpdemo {

// Makes the ranks agree on the steps after which to save or to stop. They cannot ask each other while they
// train: the hosts are ahead of their devices, each by another amount, and the devices are using the link.
//
// On one machine the ranks note in shared memory how far they are, and one that wants a pause puts it after
// the furthest. Nobody waits for anybody. A cluster has no such memory, so its ranks pause a few times a
// second.
class Pauses {
 public:
  struct alignas(8) Marks {
    int32_t launched = 0;  // the furthest step that any rank may have begun
    int32_t pause_after = 0;
  };
  using Board = std::atomic<Marks>;

  struct Decision {
    bool save = false;
    bool stop = false;
  };

  // All ranks share the `board`. It is null in a cluster.
  Pauses(const Job& job, Link& host, Board* board);

  // Each rank asks after launching each step, and all get the same answer. `stop` is this rank's wish.
  bool due_after(int64_t step, bool stop);
  // All ranks call this in a pause, with idle devices. Only the lead's `healthy` counts.
  Decision decide(int64_t step, bool healthy, bool stop);
  void saved() { saved_at_ = Clock::now(); }

 private:
  using Clock = std::chrono::steady_clock;

  bool time_to_save() const;
  bool scheduled_save(int64_t step) const;
  bool on_the_board(int64_t step, bool wanted);

  const Job& job_;
  Link& host_;
  Board* board_;
  Clock::time_point saved_at_ = Clock::now();
  Clock::time_point paused_at_ = Clock::now();
  int64_t last_pause_;
  int64_t next_pause_;  // in a cluster
};

}  // namespace dpdemo
