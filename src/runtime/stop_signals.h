#pragma once

#include <array>
#include <atomic>
#include <csignal>

#include "runtime/shared_array.h"

namespace dpdemo {

// While it lives, SIGINT, SIGTERM and SIGUSR1 only set flags, in this process and in those that it forks. The
// ranks read them through stop_requested() in runtime/ranks.h.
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
  ~StopSignals();

  // Throws Failure::interrupted after a second signal, or a first one that no rank was ready for.
  void fail_if_urgent() const;

 private:
  // SIGUSR1 is the one that mpirun passes on. It answers the other two by killing the ranks.
  static constexpr std::array signals{SIGINT, SIGTERM, SIGUSR1};

  SharedArray<Flags> flags_{1};
  Flags* outer_flags_;
  std::array<struct sigaction, signals.size()> outer_actions_{};
};

}  // namespace dpdemo
