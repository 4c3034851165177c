#pragma once

#include <string>
#include <vector>

#include "train/job.h"

namespace dpdemo {

// Tells a run that has diverged from one that only needs a lower loss scale.
class DivergenceWatch {
 public:
  explicit DivergenceWatch(const Job& job);

  // For each update, on a rank that knows the loss.
  void note(int learner, float loss, const StepState& state);
  // With Failure::diverged.
  void fail_if_hopeless(int64_t step) const;
  // After the last step, no later one can make good a loss that is not finite.
  void fail_unless_finite(const History& history, int64_t step) const;
  // Whether no learner's latest update looked like the start of that.
  bool healthy() const;

 private:
  bool dynamic_loss_scale_;
  std::vector<int> hopeless_updates_;  // in a row, by learner
  std::string verdict_;                // empty while there is hope
};

// For a network that gave no finite output when it was evaluated. The last update may have ruined it, and no
// loss would show that.
void fail_if_ending_on_nan(const Job& job, int64_t step);

}  // namespace dpdemo
