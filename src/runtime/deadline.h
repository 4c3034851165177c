#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <string>
#include <thread>

#include "runtime/stall_watch.h"

namespace dpdemo {

// Ends the process with an error unless it is renewed or destroyed in time. It is the last resort, for
// library calls that can be neither polled nor interrupted, in a process that has no launcher of ours to
// watch it.
class Deadline {
 public:
  Deadline(double seconds, const std::string& error)
      : thread_([=, this](const std::stop_token& stop) {
          WatchClock clock;
          for (double waited = 0; !stop.stop_requested(); waited += clock.seconds_since_last_turn()) {
            if (renewed_.exchange(false)) waited = 0;
            if (waited > seconds) {
              static_cast<void>(std::fprintf(stderr, "error: %s\n", error.c_str()));
              _exit(static_cast<int>(Failure::device));
            }
            std::this_thread::sleep_for(std::chrono::milliseconds(20));
          }
        }) {}

  void renew() { renewed_ = true; }

 private:
  std::atomic<bool> renewed_ = false;
  std::jthread thread_;
};

}  // namespace dpdemo
