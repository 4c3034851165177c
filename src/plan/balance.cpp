#include "plan/balance.h"

#include <algorithm>
#include <cmath>

namespace dpdemo {
namespace {

// Quick guesses of a stage's time and memory, from sums over its layers.
class StageModel {
 public:
  StageModel(const PlanRequest& request, const Graph& graph, const Orders& orders)
      : request_(request), rest_(orders.size()) {
    const DType filter_type = graph.tensors[graph.variables[0].value].dtype;
    const int64_t parameter_bytes =
        4 * (2 + moment_count(request.learners.at(0).optimizer)) + (filter_type == DType::f32 ? 0 : 2);
    before_.emplace_back();
    for (const LayerCost& cost : layer_costs(graph)) {
      before_.push_back({before_.back().time + cost.time.forward + cost.time.backward,
                         before_.back().lasting_bytes + cost.parameters * parameter_bytes,
                         before_.back().saved_bytes + cost.saved_bytes});
    }
    for (const std::vector<Pass>& order : orders) in_flight_.push_back(most_in_flight(order));
  }

  // As a share of the time that this stage's device would take for the whole network.
  double time(int stage, int first, int end) const {
    return (before_[end].time - before_[first].time) / before_.back().time / stage_speed(request_, stage);
  }

  // As a share of its capacity.
  double fullness(int stage, int first, int end) const {
    double most = 0;
    for (int replica = 0; replica < request_.layout.replicas; ++replica) {
      const int64_t capacity = request_.capacities[request_.layout.rank_of(replica, stage)];
      most = std::max(
          most, static_cast<double>(bytes(stage, first, end) + rest_[stage]) / static_cast<double>(capacity));
    }
    return most;
  }

  // Learns from a real plan what the sums leave out: the workspace, messages and short-lived tensors.
  void correct(const Plan& plan) {
    for (int stage = 0; stage < std::ssize(rest_); ++stage) {
      rest_[stage] =
          plan.devices[stage].planned_bytes() - bytes(stage, plan.cuts[stage], plan.cuts[stage + 1]);
    }
  }

 private:
  struct Totals {
    double time = 0;
    int64_t lasting_bytes = 0;
    int64_t saved_bytes = 0;
  };

  int64_t bytes(int stage, int first, int end) const {
    return before_[end].lasting_bytes - before_[first].lasting_bytes +
           (before_[end].saved_bytes - before_[first].saved_bytes) * in_flight_[stage];
  }

  const PlanRequest& request_;
  std::vector<Totals> before_;  // of the layers before each one
  std::vector<int> in_flight_;
  std::vector<int64_t> rest_;
};

}  // namespace

double stage_speed(const PlanRequest& request, int stage) {
  if (request.speeds.empty()) return 1;
  double slowest = INFINITY;
  for (int replica = 0; replica < request.layout.replicas; ++replica) {
    slowest = std::min(slowest, request.speeds[request.layout.rank_of(replica, stage)]);
  }
  return slowest;
}

Plan plan_balanced(const PlanRequest& request, const Graph& graph, const Orders& orders,
                   const std::function<Plan(const Cuts&)>& plan_with) {
  const int layers = static_cast<int>(graph.layers.size());
  const int stages = request.layout.stages;
  StageModel model(request, graph, orders);
  Plan best = plan_with(balanced_cuts(
      layers, stages, [&](int stage, int first, int end) { return model.time(stage, first, end); }));
  if (request.capacities.empty()) return best;

  // A stage that is too full counts as worse than any that is merely slow. Each try sharpens the guesses.
  const auto burden = [&](int stage, int first, int end) {
    const double full = model.fullness(stage, first, end);
    return full > 1 ? 1e9 * full : model.time(stage, first, end);
  };
  model.correct(best);
  std::vector<Cuts> tried{best.cuts};
  while (fullness(best, request.capacities) > 1 && tried.size() < 4) {
    const Cuts cuts = balanced_cuts(layers, stages, burden);
    if (std::ranges::find(tried, cuts) != tried.end()) break;
    tried.push_back(cuts);
    Plan plan = plan_with(cuts);
    model.correct(plan);
    if (fullness(plan, request.capacities) < fullness(best, request.capacities)) best = std::move(plan);
  }
  return best;
}

}  // namespace dpdemo
