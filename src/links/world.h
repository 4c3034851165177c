#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/backend.h"
#include "runtime/ranks.h"

namespace dpdemo {

struct Launch {
  int ranks = 1;
  double timeout_seconds = 0;  // as for run_ranks; a cluster has had its own since it was joined
  double link_speed = 0;       // as for HostLink
};

using LinkedBody = std::function<std::string(const Rank&, Link& host)>;
using DeviceBody = std::function<std::string(const Rank&, Device& device, Link& host)>;

// Forks the ranks of one machine, with a link in shared memory (host_link.cpp).
std::vector<std::string> run_forked(const Launch& launch, const LinkedBody& body);

// The processes that run a command, and the way that they get a rank for each device. There are two worlds:
//
// - On one machine, one process runs the command. It forks the ranks, and they share memory.
// - In a cluster (links/cluster.h), mpirun or srun has started a process for each rank. Each runs the whole
//   command, and MPI carries the link between them.
//
// Code that is written for several processes is right for one too, so it need not ask which world it is in.
class World {
 public:
  virtual ~World() = default;

  // This process's number, from 0.
  virtual int process() const = 0;
  // Each process's machine, by name.
  virtual const std::vector<std::string>& machines() const = 0;
  // The process that is this rank, or that forks it.
  virtual int process_of(int rank) const = 0;
  // Whether a process drives any number of ranks, which see the same cards and share memory.
  virtual bool forks_ranks() const = 0;

  // All processes call this together, and get what each brought.
  virtual std::vector<std::string> gather(const std::string& own) = 0;
  // Runs `body` on every rank with a host link between them, and returns what each returned. All processes
  // call it together, except that each may run a single rank by itself.
  virtual std::vector<std::string> run(const Launch& launch, const LinkedBody& body) = 0;
  // The same with a rank for each of `devices`, which opens it.
  std::vector<std::string> run_on(const std::vector<DeviceOptions>& devices, double link_speed,
                                  const DeviceBody& body);

  // For the user: what carries the host link, and what must go with a command that repeats this one.
  virtual std::string transport_name() const = 0;
  virtual std::string relaunch_hint() const = 0;  // empty, or as in ", under mpirun or srun as before"

  int processes() const { return static_cast<int>(machines().size()); }
  bool has(int rank) const { return process_of(rank) == process(); }
  // The first rank that this process has.
  int own_rank() const { return process(); }
  const std::string& machine_of(int rank) const { return machines()[process_of(rank)]; }
  bool spans_machines() const;
  std::string name_of(int rank) const;  // "device 1", or "device 1 on node2"
  // Fails with Failure::input unless there can be this many ranks.
  void require_ranks(int count) const;

  // All processes call these together. The first gives what the process that has `rank` brought. The second
  // has each process answer for its own ranks, and gives all the answers by rank.
  std::string from(int rank, const std::string& own) { return gather(own)[process_of(rank)]; }
  std::vector<std::string> ask_each(int ranks, const std::function<std::string(int rank)>& answer);
};

// This process's world. It is one machine, except within run_in_cluster.
World& world();
// For run_in_cluster.
void enter_world(World& joined);

}  // namespace dpdemo
