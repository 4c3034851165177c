#include "train/step_clock.h"

#include <algorithm>
#include <array>

namespace dpdemo {

std::optional<double> Timing::spread() const {
  const size_t laps = (lap_seconds.size() - 1) / 4;  // in each quarter
  if (laps == 0 || timed_steps < 8) return std::nullopt;
  std::array<double, 4> speeds{};
  for (size_t i = 0; i < speeds.size(); ++i)
    speeds[i] = 1 / (lap_seconds[(i + 1) * laps] - lap_seconds[i * laps]);
  std::ranges::sort(speeds);
  return (speeds[3] - speeds[0]) / ((speeds[1] + speeds[2]) / 2);
}

StepClock::StepClock(const Plan& plan, Executor& executor, Link& host)
    : executor_(executor),
      host_(host),
      cycle_(std::ranges::max(plan.phases, {}, &Phase::every).every),
      lap_steps_(cycle_) {}

double StepClock::seconds_running() const {
  return since_ ? std::chrono::duration<double>(Clock::now() - *since_).count() : 0;
}

void StepClock::start() {
  executor_.drain();
  executor_.take_times();
  host_.barrier();
  since_ = Clock::now();
}

void StepClock::count_step() {
  if (!running() || ++timing_.timed_steps % lap_steps_ != 0) return;
  std::vector<double>& laps = timing_.lap_seconds;
  laps.push_back(timing_.seconds + seconds_running());

  // A long run keeps longer laps, and not more of them.
  constexpr size_t most_laps = 64;
  if (laps.size() <= most_laps) return;
  for (size_t lap = 1; 2 * lap <= most_laps; ++lap) laps[lap] = laps[2 * lap];
  laps.resize(most_laps / 2 + 1);
  lap_steps_ *= 2;
}

void StepClock::stop() {
  executor_.drain();
  if (!running()) return;
  const double seconds = seconds_running();
  since_.reset();
  const StreamTimes times = executor_.take_times();
  timing_.seconds += seconds;
  timing_.times.compute += times.compute;
  timing_.times.link += times.link;
  timing_.times.operators = times.operators;  // a job that times them never pauses
  timing_.times.input += std::max(0.0, seconds - times.compute - times.link);
}

bool StepClock::has_timed(double seconds, int64_t steps) const {
  return running() && steps % cycle_ == 0 && seconds_running() > seconds;
}

}  // namespace dpdemo
