#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"
#include "runtime/stop_signals.h"

// Work in forked processes. The children share the plan and the data set with their parent, with no copy. In
// return the parent must have started no threads, and must not have opened a device.
namespace dpdemo {

// A rank's view of itself.
class Rank {
 public:
  // `report` tells whoever watches the ranks of an error. Only the first counts.
  Rank(int index, std::function<void(const Error&)> report) : index_(index), report_(std::move(report)) {}

  int index() const { return index_; }

  // Runs `work`. If that throws, the error is reported at once and then thrown on. So it arrives before the
  // destructor of a device has cut its links and made the peers fail too, and even if that destructor hangs.
  void guard(const std::function<void()>& work) const;

 private:
  int index_;
  std::function<void(const Error&)> report_;
};

using RankBody = std::function<std::string(const Rank&)>;

// Runs `body` in `count` new processes, one per device, and returns what each returned. When one throws or
// dies, the rest are ended and its error is thrown here. They also die if this process does. With a timeout,
// a rank that stalls for that long fails in the same way (runtime/stall_watch.h).
std::vector<std::string> run_ranks(int count, const RankBody& body, double timeout_seconds = 0);

// How one of run_apart's tasks has ended.
struct Ended {
  int task = 0;
  int slot = 0;
  double seconds = 0;
  std::optional<Error> error;
};

// Runs each of `tasks` in a process of its own, `slots` at a time, and tells of each as it ends. One that
// fails does not stop the others. A signal to stop is passed on to those that run. When they have ended, this
// fails with Failure::interrupted.
void run_apart(int tasks, int slots, const std::function<void(int task, int slot)>& body,
               const std::function<void(const Ended&)>& ended);

}  // namespace dpdemo
