#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "core/pulse.h"

namespace dpdemo {

// A Pulse at one moment.
struct Vitals {
  uint64_t beats = 0;
  uint64_t progress = 0;
  bool working = false;
  bool finished = false;  // the rank has ended well, and gives no more signs
};

Vitals read_vitals(const Pulse& pulse);

// Counts the time for which a loop has been running. A long gap between two turns means that we were
// suspended ourselves, as by Ctrl-Z, and most likely the ranks too. It is not held against them.
class WatchClock {
 public:
  double seconds_since_last_turn();

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

// Finds the rank that has stalled. A plain timeout on each wait could not: it would end a rank that waits for
// a slow peer, and after a real stall it would name the ranks that noticed. So no wait has a limit. What has
// one is the time that a rank with work in hand may go without finishing a piece of it.
class StallWatch {
 public:
  // `names` are the ranks', as in "device 1".
  StallWatch(std::vector<std::string> names, double timeout_seconds);

  // Takes every rank's vitals, `seconds` after the last look. Throws Failure::device if the run has stalled.
  void look(const std::vector<Vitals>& vitals, double seconds);

 private:
  struct Record {
    Vitals vitals;
    double silent = 0;  // seconds since the last beat
    double still = 0;   // and since the last progress
  };

  template <class Condition>
  std::string names_of(Condition condition) const;

  std::vector<std::string> names_;
  double timeout_;
  std::vector<Record> records_;
};

}  // namespace dpdemo
