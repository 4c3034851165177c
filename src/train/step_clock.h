#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "runtime/executor.h"

namespace dpdemo {

// How long a rank's steps took. It leaves out the warm-up steps, evaluation and saving.
struct Timing {
  int64_t timed_steps = 0;
  double seconds = 0;
  StreamTimes times;  // here `input` is also the time for which the host left the device idle
  std::vector<double> lap_seconds{0};  // the time so far, after laps of equally many steps

  // How much the speed varied: the range of the speeds of the timed steps' four quarters, over their median.
  // There is none for a very short run.
  std::optional<double> spread() const;
};

// Times stretches of steps. It runs between two moments at which the device is idle, so it counts whole steps
// exactly, however far the host is ahead in between.
class StepClock {
 public:
  StepClock(const Plan& plan, Executor& executor, Link& host);

  bool running() const { return since_.has_value(); }
  // All ranks call this together.
  void start();
  // For each step, as its results arrive.
  void count_step();
  // Waits for the device, whether or not the clock is running.
  void stop();

  // Whether it is past `seconds`, at a good step to stop after. `steps` have been launched since the start.
  bool has_timed(double seconds, int64_t steps) const;
  const Timing& timing() const { return timing_; }

 private:
  using Clock = std::chrono::steady_clock;

  double seconds_running() const;

  Executor& executor_;
  Link& host_;
  // Steps differ where some phases are not part of each. This many in a row have them in the right
  // proportion.
  int64_t cycle_;
  std::optional<Clock::time_point> since_;
  Timing timing_;
  int64_t lap_steps_;
};

}  // namespace dpdemo
