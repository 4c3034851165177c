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

}  // namespace dpdemo
