#include "train/divergence.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace dpdemo {
namespace {

// fp16 skips an update that overflows, and the next batch may be fine. This many in a row are no accident.
constexpr int patience = 10;

[[noreturn]] void fail_as_diverged(const std::string& verdict, int64_t step, bool fp16) {
  fail(Failure::diverged, "training diverged: {} at step {}. Lower --lr{}.", verdict, step,
       fp16 ? ", or use --precision bf16 or fp32" : "");
}

}  // namespace

DivergenceWatch::DivergenceWatch(const Job& job)
    : dynamic_loss_scale_(job.dynamic_loss_scale), hopeless_updates_(job.plan.learners.size()) {}

void DivergenceWatch::note(int learner, float loss, const StepState& state) {
  // A lower scale helps only the backward pass, and only while there is a lower one.
  const bool at_lowest_scale = state.overflow != 0 && state.loss_scale <= 1;
  int& hopeless = hopeless_updates_[learner];
  hopeless = at_lowest_scale || !std::isfinite(loss) ? hopeless + 1 : 0;
  if (hopeless < (dynamic_loss_scale_ ? patience : 1)) return;
  verdict_ = at_lowest_scale ? "fp16 still overflows at a loss scale of 1,"
                             : fmt::format("the loss {} {}", dynamic_loss_scale_ ? "stays" : "is", loss);
}

void DivergenceWatch::fail_if_hopeless(int64_t step) const {
  if (!verdict_.empty()) fail_as_diverged(verdict_, step, dynamic_loss_scale_);
}

void DivergenceWatch::fail_unless_finite(const History& history, int64_t step) const {
  const auto check = [&](const std::string& name, float loss) {
    if (!std::isfinite(loss))
      fail_as_diverged(fmt::format("the last {} is {}", name, loss), step, dynamic_loss_scale_);
  };
  check("loss", history.loss);
  for (const auto& [phase, loss] : history.phase_losses) check(phase + " loss", loss);
}

bool DivergenceWatch::healthy() const { return std::ranges::max(hopeless_updates_) == 0; }

void fail_if_ending_on_nan(const Job& job, int64_t step) {
  if (step < job.steps) return;
  // A batch norm's running statistics need some steps to catch up. Until then they can take a deep network
  // out of fp16's range in evaluation, though nothing is wrong with it.
  constexpr int64_t steps_to_catch_up = 100;
  const bool lagging =
      job.dynamic_loss_scale && step < steps_to_catch_up &&
      std::ranges::count(job.plan.graph.variables, Variable::Kind::running, &Variable::kind) > 0;
  if (!lagging) fail_as_diverged("the network gives only infinities or NaNs", step, job.dynamic_loss_scale);
}

}  // namespace dpdemo
