#pragma once

#include <unistd.h>

#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "links/notices.h"
#include "runtime/stop_signals.h"

namespace dpdemo {

// Shows the user an error.
using Teller = std::function<void(const Error&)>;

// Does for ranks that MPI started what the launcher does for forked ones. A thread in each process trades
// vitals with all the others and judges them, so each side of a cut link comes to a verdict of its own. After
// a failure anywhere, that thread ends its process.
class ClusterWatch {
 public:
  // `names` are the ranks', as in "device 1 on node2".
  ClusterWatch(Mpi& mpi, std::vector<std::string> names, double timeout_seconds, Teller tell);

  // From any thread. Only the first error counts, whether ours or another rank's.
  void report(const Error& error);
  // Returns when every rank has called it, and never if the run fails.
  void finish();

 private:
  void watch();
  void read_notices();
  std::optional<Error> first_error();
  [[noreturn]] void end(const Error& error);

  int rank_;
  pid_t launcher_ = getppid();
  double timeout_;
  Teller tell_;
  StopSignals signals_;
  Notices notices_;
  StallWatch stalls_;
  std::vector<Vitals> vitals_;  // by rank, the latest
  size_t goodbyes_ = 0;
  std::optional<Failure> told_;

  std::mutex mutex_;  // guards error_
  std::optional<Error> error_;
  std::atomic<bool> finished_ = false;
  std::thread thread_;
};

}  // namespace dpdemo
