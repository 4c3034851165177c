#include "plan/update.h"

#include <cstddef>
#include <numeric>

#include "core/step_state.h"

namespace dpdemo {
namespace {

// All devices must skip a step together. Replicas that hold the same sums find the same overflow by
// themselves; stages and shards hold different ones, and have to be told.
void write_overflow_check(ProgramWriter& writer, const Seat& seat, const LearnerState& state,
                          const std::vector<const Placement*>& statistics) {
  const Layout& layout = seat.request.layout;
  for (const UpdatePart& part : state.parts)
    writer.compute(op::CheckFinite{}, {part.gradients}, {state.step_state});
  if (state.running) writer.compute(op::CheckFinite{}, {state.running_sum}, {state.step_state});
  for (const Placement* statistic : statistics)
    writer.compute(op::CheckFinite{}, {statistic->sum}, {state.step_state});
  if (layout.stages > 1 || (layout.sharded && layout.replicas > 1)) {
    Group everyone(layout.devices());
    std::iota(everyone.begin(), everyone.end(), 0);
    writer.collective(Collective::Kind::all_reduce, state.field(offsetof(StepState, overflow)), everyone);
  }
}

}  // namespace

void write_update(ProgramWriter& writer, const Seat& seat, const Phase& phase, const Graph& graph) {
  const LearnerState& state = seat.state.learners[phase.learner];
  const PlanRequest& request = seat.request;
  const Learner& learner = request.learners[phase.learner];
  std::vector<const Placement*> statistics;  // that this phase measures
  for (const auto& [index, placement] : seat.state.placements) {
    const Variable& variable = graph.variables[index];
    if (variable.kind == Variable::Kind::statistic && variable.change != no_tensor)
      statistics.push_back(&placement);
  }

  writer.set_layer(-1, false);
  writer.upload(Port::learning_rate, state.field(offsetof(StepState, learning_rate)));
  if (request.dynamic_loss_scale) write_overflow_check(writer, seat, state, statistics);

  for (size_t index = 0; index < state.parts.size(); ++index) {
    const UpdatePart& part = state.parts[index];
    std::vector<View> out{part.master};
    out.insert(out.end(), part.moments.begin(), part.moments.end());
    if (part.moments.empty()) out.emplace_back();
    out.push_back(part.working);
    writer.compute(learner.optimizer, {part.gradients, state.step_state}, std::move(out));

    // A sharded device has updated only its own part of the bucket, and now fetches the others'.
    if (index < state.buckets.size() && state.buckets[index].weights) {
      writer.collective(Collective::Kind::all_gather, state.buckets[index].weights, seat.replicas);
    }
  }
  if (state.running)
    writer.compute(op::MoveAverage{}, {state.running_sum, state.step_state}, {state.running});
  for (const Placement* statistic : statistics) {
    writer.compute(statistic->variable.follow, {statistic->sum, state.step_state}, {statistic->value});
  }
  for (const LearnerState::Average& pair : state.averages) {
    if (phase.every == 1)
      writer.compute(op::MoveAverage{learner.averaging}, {pair.target, state.step_state}, {pair.average});
  }

  if (seat.stage == request.layout.stages - 1) writer.download(Port::loss, state.loss);
  writer.download(Port::step_state, state.step_state);
  writer.compute(op::FinishStep{.dynamic_scale = request.dynamic_loss_scale}, {}, {state.step_state});
}

}  // namespace dpdemo
