#include "links/launch.h"

#include <fstream>

#include "links/cluster.h"
#include "links/host_link.h"

namespace dpdemo {
namespace {

std::vector<std::string> in_new_processes(const Launch& launch, const LinkedBody& body) {
  Channels channels(launch.ranks);
  const auto linked = [&](const Rank& rank) {
    HostLink host(channels, rank.index(), launch.link_speed);
    return body(rank, host);
  };
  return run_ranks(launch.ranks, linked, launch.timeout_seconds);
}

// Errors are left to the caller, since no other rank depends on this one.
std::string in_this_process(const LinkedBody& body) {
  Channels channels(1);
  HostLink host(channels, 0);
  std::string reply = body(Rank(0, [](const Error& /*error*/) {}), host);
  std::ofstream("/proc/self/clear_refs") << 5;  // or its peak memory would count as that of a later run
  return reply;
}

std::vector<std::string> in_the_cluster(Cluster& cluster, const Launch& launch, const LinkedBody& body) {
  expect(launch.ranks == cluster.size(), "a cluster has a process for each rank");
  const Rank rank(cluster.rank(), [&](const Error& error) {
    cluster.report({error.kind(), fmt::format("{}: {}", cluster.name_of(cluster.rank()), error.what())});
  });
  HostLink host(cluster.transport(), rank.index(), launch.link_speed);
  std::vector<std::string> replies;
  rank.guard([&] { replies = cluster.gather(body(rank, host)); });
  accept_stop_requests(false);
  return replies;
}

}  // namespace

std::vector<std::string> launch_ranks(const Launch& launch, const LinkedBody& body) {
  Cluster* cluster = Cluster::current();
  if (cluster == nullptr) return in_new_processes(launch, body);
  if (launch.ranks == 1) return {in_this_process(body)};
  return in_the_cluster(*cluster, launch, body);
}

}  // namespace dpdemo
