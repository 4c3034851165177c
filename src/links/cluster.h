#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/error.h"
#include "links/transport.h"

namespace dpdemo {

// What mpirun or srun says of this process in its environment. With neither, it is the first of one.
struct Launched {
  int processes = 1;
  int index = 0;
};
Launched how_launched();

// The processes that mpirun or srun started together, a rank in each. Every one of them runs the whole
// command, from the flags on, and they must all come to the same plan. None may fork ranks of its own.
class Cluster {
 public:
  // Starts MPI and the watch over the ranks (links/cluster_watch.h). `tell` shows the user the error that
  // ends the run, in one process of all. Call it once.
  static Cluster& join(double timeout_seconds, const std::function<void(const Error&)>& tell);
  // Null unless this process has joined.
  static Cluster* current();

  int rank() const;
  int size() const { return static_cast<int>(machines_.size()); }
  const std::vector<std::string>& machines() const { return machines_; }  // each rank's, by name
  bool spans_machines() const;
  std::string name_of(int rank) const;  // "device 1 on node2"
  Transport& transport();

  // All ranks call this together, and get what each brought.
  std::vector<std::string> gather(const std::string& own);

  // Makes the run fail. Every process ends within moments, with the first error's exit code.
  void report(const Error& error);
  // The last call. It returns when all ranks have made it, and never if the run has failed.
  void leave();

 private:
  struct Parts;
  Cluster(double timeout_seconds, const std::function<void(const Error&)>& tell);

  Parts* parts_;  // never freed, as MPI and the watch may use them until the process ends
  std::vector<std::string> machines_;
};

}  // namespace dpdemo
