#pragma once

#include <functional>
#include <optional>

#include "core/error.h"

namespace dpdemo {

struct TaskEnd {
  int task = 0;
  int slot = 0;
  double seconds = 0;
  std::optional<Error> error;
};

// Runs each of `tasks` in a process of its own, `slots` at a time, and tells of each as it ends. One that
// fails does not stop the others. A signal to stop is passed on to those that run; when they have ended, this
// fails with Failure::interrupted. The caller must have started no threads.
void run_tasks(int tasks, int slots, const std::function<void(int task, int slot)>& body,
               const std::function<void(const TaskEnd&)>& ended);

}  // namespace dpdemo
