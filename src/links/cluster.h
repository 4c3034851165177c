#pragma once

#include <functional>

#include "core/error.h"
#include "links/launch.h"
#include "links/world.h"

namespace dpdemo {

// Starts MPI, runs `work` with the cluster as this process's world(), and returns its exit code. Every
// process that mpirun or srun started does so, once. If any fails, all end within moments with the first
// error's exit code, and one of them shows that error to the user through `tell`.
int run_in_cluster(double timeout_seconds, const std::function<void(const Error&)>& tell,
                   const std::function<int()>& work);

class Cluster final : public World {
 public:
  static Cluster& join(double timeout_seconds, const std::function<void(const Error&)>& tell);
  static Cluster* current();

  int process() const override;
  const std::vector<std::string>& machines() const override { return machines_; }
  int process_of(int rank) const override { return rank; }
  bool forks_ranks() const override { return false; }
  std::vector<std::string> gather(const std::string& own) override;
  std::vector<std::string> run(const Launch& launch, const LinkedBody& body) override;
  std::string transport_name() const override { return "MPI"; }
  std::string relaunch_hint() const override { return ", under mpirun or srun as before"; }

  int rank() const { return process(); }
  int size() const { return processes(); }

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
