#pragma once

#include "runtime/link.h"
#include "runtime/ranks.h"

namespace dpdemo {

struct Launch {
  int ranks = 1;
  double timeout_seconds = 0;  // as for run_ranks; a cluster has had its own since it was joined
  double link_speed = 0;       // as for HostLink
};

using LinkedBody = std::function<std::string(const Rank&, Link& host)>;

// Runs `body` on every rank with a host link between them, and returns what each returned.
//
// On its own, this process forks the ranks and they share memory. In a cluster (links/cluster.h) they are
// there already: all processes call this together, and MPI carries the link. A process of a cluster may also
// launch a single rank, which runs in that process alone.
std::vector<std::string> launch_ranks(const Launch& launch, const LinkedBody& body);

}  // namespace dpdemo
