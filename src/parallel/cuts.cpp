// Chooses where a pipeline is cut. The cuts even out the stages' time as far as the devices' memory allows.
// Where nothing fits, they even out the memory.
#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "parallel/modes.h"
#include "plan/recompute.h"

namespace dpdemo {
namespace {

void check_layout(const Layout& layout, const std::vector<Shard>& shards, const Graph& graph) {
  if (layout.stages > std::ssize(graph.layers)) {
    fail(
        Failure::input,
        "a pipeline of {0} stages needs as many layers, and the network has {1}. Use --gpus {1} or fewer, or "
        "--stages with a number that divides --gpus.",
        layout.stages, graph.layers.size());
  }
  if (!layout.split.empty() && std::ssize(layout.split) != layout.stages - 1) {
    fail(Failure::input,
         "--split names {} layer(s), but {} stages need {}: one to open each stage after the first.",
         layout.split.size(), layout.stages, layout.stages - 1);
  }
  if (layout.schedule.kind != Schedule::Kind::custom) return;
  const Schedule& schedule = layout.schedule;
  for (const Shard& shard : shards) {
    if (std::ssize(schedule.custom) == layout.stages && schedule.micro_batches() == shard.micro_batches())
      continue;
    fail(Failure::input,
         "the schedule {} is for {} stages and {} micro-batches, but this run has {} and {}. Change the "
         "file, or "
         "--gpus, --batch or --micro-batch.",
         schedule.name, schedule.custom.size(), schedule.micro_batches(), layout.stages,
         shard.micro_batches());
  }
}

// The cuts for --split. A name stands for the first layer that it begins: "layer3" for "layer3.0.conv1".
Cuts named_cuts(const std::vector<std::string>& layers, const std::vector<std::string>& names) {
  Cuts cuts{0};
  for (const std::string& name : names) {
    const auto found =
        std::ranges::find_if(layers, [&](const std::string& layer) { return is_within(layer, name); });
    if (found == layers.end()) {
      fail(Failure::input, "--split: the network has no layer '{}'. `dpdemo plan` lists its layers.", name);
    }
    if (found - layers.begin() <= cuts.back()) {
      fail(Failure::input,
           "--split: '{}' would leave the stage before it empty. Name the layer that opens each stage after "
           "the "
           "first, in the network's order.",
           name);
    }
    cuts.push_back(static_cast<int>(found - layers.begin()));
  }
  cuts.push_back(static_cast<int>(layers.size()));
  return cuts;
}

// The cuts that make the largest burden(stage, first layer, end layer) as small as it can be.
Cuts balanced_cuts(int layers, int stages, const std::function<double(int, int, int)>& burden) {
  // best[k][n] is the best way to put the first n layers on k stages.
  struct Choice {
    double worst = INFINITY;
    int last_cut = 0;
  };
  std::vector best(stages + 1, std::vector<Choice>(layers + 1));
  best[0][0].worst = 0;
  for (int stage = 0; stage < stages; ++stage) {
    for (int end = stage + 1; end <= layers; ++end) {
      for (int first = stage; first < end; ++first) {
        const double worst = std::max(best[stage][first].worst, burden(stage, first, end));
        if (worst < best[stage + 1][end].worst) best[stage + 1][end] = {worst, first};
      }
    }
  }
  Cuts cuts(stages + 1, layers);
  for (int stage = stages; stage > 0; --stage) cuts[stage - 1] = best[stage][cuts[stage]].last_cut;
  return cuts;
}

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

Plan plan_stages(const PlanRequest& request, Graph graph, const std::vector<Shard>& shards,
                 const std::function<Plan(const Cuts&)>& plan_with) {
  const Layout& layout = request.layout;
  check_layout(layout, shards, graph);
  if (layout.stages == 1 || !layout.split.empty()) return plan_with(named_cuts(graph.layers, layout.split));

  if (layout.recompute) recompute(graph, {}, Recompute::segments);
  const int layers = static_cast<int>(graph.layers.size());
  const int stages = layout.stages;
  const auto micro_batches = static_cast<int>(round_size(layout, shards[0]));
  StageModel model(request, graph, stage_orders(layout.schedule, stages, micro_batches));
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
