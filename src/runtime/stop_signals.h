#pragma once

#include <atomic>
#include <csignal>
#include <utility>
#include <vector>

#include "runtime/shared_array.h"

namespace dpdemo {

// While it lives, the signals that ask a process to end only set flags, in this process and in those that it
// forks. So a run can save first. A write to a closed pipe fails then, and does not end the process either.
class StopSignals {
 public:
  struct Flags {
    std::atomic<bool> accepted = false;
    std::atomic<bool> requested = false;
    std::atomic<bool> urgent = false;
  };

  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals() { restore(); }

  // Throws Failure::interrupted if the user insists, or after a signal that no rank was ready for.
  void fail_if_urgent() const;
  // For a forked process that is to meet signals as if this object had never been.
  void leave_to_parent() const;

 private:
  void restore() const;

  SharedArray<Flags> flags_{1};
  Flags* outer_flags_;
  std::vector<std::pair<int, struct sigaction>> outer_actions_;
};

// A signal to the launcher or to any rank ends all ranks at once, with Failure::interrupted. After any rank
// has called this, it only sets stop_requested(). Then it takes a second Ctrl-C or SIGTERM to end them.
void accept_stop_requests(bool accept = true);
// Ranks see it at different moments, and under MPI only the rank that got the signal does. So they must agree
// over their link on where to stop.
bool stop_requested();

}  // namespace dpdemo
