#pragma once

#include <chrono>

#include "train/divergence.h"
#include "train/feed.h"
#include "train/job.h"
#include "train/pauses.h"

namespace dpdemo {

// The training loop of one rank. It is the same in every mode, since the modes are all in the plan.
class Trainer {
 public:
  Trainer(const Job& job, Device& device, Link& host, Pauses::Board* board);

  RankResult run();

 private:
  using Clock = std::chrono::steady_clock;

  bool leads() const { return host_.rank() == lead_rank(job_.plan); }
  void start();
  void launch_step(int64_t step);
  void trace_step(int64_t step);
  void finish_update(int phase, const StepState& state);
  void finish_step(const StepRecord& record);
  void pause(int64_t step);
  bool evaluates_after(int64_t step) const;
  void evaluate(int64_t step);
  void start_clock(int64_t step);
  void stop_clock(int64_t step);
  bool has_timed_enough(int64_t step) const;
  void barrier();

  const Job& job_;
  const DevicePlan& plan_;
  Device& device_;
  Link& host_;
  Executor executor_;
  Feed feed_;
  Pauses pauses_;
  DivergenceWatch divergence_;
  std::unique_ptr<Observer> observer_;

  RankResult result_;
  StepRecord record_;  // of the step that is being collected
  float phase_loss_ = 0;
  bool timing_ = false;
  Clock::time_point clock_start_;
  int64_t clock_start_step_ = 0;
  Clock::time_point usage_read_;
};

}  // namespace dpdemo
