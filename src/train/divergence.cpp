#include "train/divergence.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace dpdemo {
namespace {

// fp16 skips an update that overflows, and the next batch may be fine. This many in a row are no accident.
constexpr int patience = 10;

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
  if (verdict_.empty()) return;
  fail(Failure::diverged, "training diverged: {} at step {}. Lower --lr{}.", verdict_, step,
       dynamic_loss_scale_ ? ", or use --precision bf16 or fp32" : "");
}

bool DivergenceWatch::healthy() const { return std::ranges::max(hopeless_updates_) == 0; }

}  // namespace dpdemo
