#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"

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
//
// The children are forked, so they share the plan and the data set with no copy. In return the caller must
// have started no threads and must not have touched CUDA.
std::vector<std::string> run_ranks(int count, const RankBody& body, double timeout_seconds = 0);

// SIGINT and SIGTERM, sent to the launcher or to any rank, end all ranks at once with Failure::interrupted.
// After any rank has called this, the first only sets stop_requested(), and it takes a second to end them.
void accept_stop_requests(bool accept = true);
// Ranks see it at different moments, and under MPI only the rank that got the signal does. So they must agree
// over their link on where to stop.
bool stop_requested();

// The exception being handled, as an Error.
Error current_error();

}  // namespace dpdemo
