// From a request to a plan. It writes each device's step, lets the parallel modes add their traffic, and then
// places the tensors and orders the streams.
#include "parallel/planner.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <numeric>
#include <set>
#include <span>
#include <tuple>

#include "core/step_state.h"
#include "graph/fuse.h"
#include "parallel/modes.h"
#include "parallel/pairs.h"
#include "parallel/pytorch/plan.h"
#include "plan/memory.h"
#include "plan/recompute.h"
#include "plan/verify.h"

namespace dpdemo {
namespace {

// In fp16, all devices must skip a step together. Replicas that hold the same sums find the same overflow by
// themselves. All other devices hold different sums, and have to be told. The gradients' norm is always
// summed, since unlike devices might round it differently.
void agree_on_update(Step& step, const LearnerState& state, const Layout& layout) {
  const auto sum_over_all = [&](int after, size_t field) {
    Group everyone(layout.devices());
    std::iota(everyone.begin(), everyone.end(), 0);
    step.draft.insert_after(after);
    step.draft.collective(Collective::Kind::all_reduce, state.field(field), everyone);
  };
  if (step.checked_at && (layout.devices() > layout.replicas || layout.zero_stage() > 0))
    sum_over_all(*step.checked_at, offsetof(StepState, overflow));
  if (step.measured_at && layout.devices() > 1)
    sum_over_all(*step.measured_at, offsetof(StepState, squared_norm));
}

// This is where the modes meet.
Program write_program(const Round& round, const State& state, const Seat& seat) {
  const PlanRequest& request = seat.request;
  const Layout& layout = request.layout;
  StepWriter writer(round, state, request.backend);
  if (layout.stages > 1 || round.micro_batches.size() > 1) {
    write_stage(writer, round, seat);
  } else {
    writer.turn_to(0);
    for (const Node& node : round.micro_batches[0]->nodes) {
      writer.compute(node);
      writer.collect(node);
    }
  }

  Step& step = writer.step;
  const LearnerState* learner = round.phase != nullptr ? &state.learners[round.phase->learner] : nullptr;
  const bool updates = learner != nullptr && round.closes;
  if (updates)
    writer.update(request.learners[round.phase->learner], request.dynamic_loss_scale, layout.replicas);
  if (layout.zero_stage() > 0) {
    split_sharded(step, state, round, seat);
  } else if (updates && layout.replicas > 1) {
    split_data(step, *learner, seat);
  }
  if (learner != nullptr && layout.sync_bn && layout.replicas > 1) sync_batch_norm(step.draft, round, seat);
  if (updates) agree_on_update(step, *learner, layout);
  return std::move(step.draft).finish();
}

// Plans every device, for one choice of cuts.
class Planner {
 public:
  Planner(const PlanRequest& request, const std::vector<Shard>& shards, const Cuts& cuts)
      : request_(request),
        layout_(request.layout),
        plan_{.shards = shards,
              .cuts = cuts,
              .stages = layout_.stages,
              .tensor = layout_.tensor,
              .round_size = round_size(layout_, shards[0]),
              .learners = request.learners,
              .phases = request.phases} {}

  // With `shared`, replicas whose micro-batches have the same sizes share their plans.
  Plan plan(bool shared) && {
    if (layout_.tensor > 1) stripes_ = choose_stripes(all_phases(plan_.shards[0], unplanned), layout_.tensor);
    plan_.graph = *all_phases(plan_.shards[0], layout_.tensor > 1 ? undivided : 0)[0];
    std::map<std::vector<int64_t>, size_t> known;  // the plan of each kind of replica's first device
    for (int replica = 0; replica < layout_.replicas; ++replica) {
      std::vector<int64_t> kind{shared ? 0 : replica};
      for (const Shard::Series& series : plan_.shards[replica].series)
        kind.insert(kind.end(), {series.slice.images, series.count});
      const auto [first, is_new] = known.try_emplace(kind, plan_.devices.distinct.size());
      for (int place = 0; place < layout_.stages * layout_.tensor; ++place) {
        if (is_new)
          plan_.devices.distinct.push_back(
              plan_device(replica, place / layout_.tensor, place % layout_.tensor));
        plan_.devices.choice.push_back(first->second + place);
      }
    }
    return std::move(plan_);
  }

 private:
  static constexpr int evaluation = -1;  // in place of a phase
  // In place of a member of a tensor group: the graph as the network gave it, and a lone device's.
  static constexpr int unplanned = -2;
  static constexpr int undivided = -1;

  const Graph* graph_for(int64_t images, int phase, int member) {
    const auto [entry, is_new] = graphs_.try_emplace({images, phase, member});
    Graph& graph = entry->second;
    if (!is_new) return &graph;
    if (member == unplanned) {
      graph = request_.network({images, layout_.batch, phase != evaluation, std::max(phase, 0)});
      return &graph;
    }
    const Graph& whole = *graph_for(images, phase, unplanned);
    graph =
        layout_.tensor > 1 && member >= 0 ? split_tensors(whole, stripes_, member, layout_.tensor) : whole;
    if (phase != evaluation) {
      recompute(graph, plan_.cuts, layout_.recompute ? Recompute::segments : Recompute::cheap,
                graph_for(plan_.shards[0].largest(), phase, unplanned));
      fuse_for_back_end(graph);
    }
    return &graph;
  }

  void fuse_for_back_end(Graph& graph) const {
    const Fusions& fusions = request_.backend.fusions;
    const Together together = [&](int a, int b) {
      return chunk_of(plan_.cuts, a) == chunk_of(plan_.cuts, b);
    };
    // --sync-bn needs batch norm's own operators, and a layer that is run again must round as it did before.
    const bool local = !layout_.sync_bn && !layout_.recompute;
    // Chains follow the tensors' sizes, and replicas must reach their collectives in the same order.
    const bool chains = fusions.chains && std::ranges::all_of(plan_.shards, [&](const Shard& shard) {
                          return shard.images() == plan_.shards[0].images();
                        });
    if (fusions.pooling) fuse_pooling(graph);
    fuse_backward(graph, together);
    if (fusions.image_channels) pad_image_channels(graph);
    if (fusions.convolutions && local) fuse_convolutions(graph, fusions, together);
    if (fusions.shortcuts && local && chains) spell_out_shortcuts(graph, together);
    if (chains) fuse_chains(graph, together);
  }

  std::vector<const Graph*> all_phases(const Shard& shard, int member) {
    if (!request_.trains()) return {graph_for(shard.largest(), evaluation, member)};
    std::vector<const Graph*> graphs(request_.phases.size());
    for (int phase = 0; phase < std::ssize(graphs); ++phase)
      graphs[phase] = graph_for(shard.largest(), phase, member);
    return graphs;
  }

  Group tensor_group(const Seat& seat) const {
    Group group(layout_.tensor);
    std::iota(group.begin(), group.end(), layout_.rank_of(seat.replica, seat.stage));
    return group;
  }

  // `count` micro-batches from `first` on, of the step's `total`.
  Round training_round(const Seat& seat, int phase, int64_t first, int64_t count, int64_t total) {
    const Phase& own = request_.phases[phase];
    const bool last = first + count == total;
    Round round{.first = first,
                .phase = &own,
                .opens = first == 0 && (phase == 0 || request_.phases[phase - 1].updates),
                .closes = last && own.updates,
                .tensor_group = tensor_group(seat)};
    round.name = first == 0 ? (last ? "step" : "first micro-batches")
                            : (last ? "last micro-batches" : "further micro-batches");
    if (first > 0 && round.closes) round.name += " and update";
    if (!own.name.empty()) round.name = first == 0 && last ? own.name : own.name + ", " + round.name;
    const Shard& shard = plan_.shards[seat.replica];
    for (int64_t index = first; index < first + count; ++index) {
      round.micro_batches.push_back(graph_for(shard.slice(index).images, phase, seat.member));
      if (index >= shard.micro_batches()) ++round.idle;
    }
    return round;
  }

  State lay_out(const Seat& seat) {
    Holding holding{.layers = {plan_.cuts, plan_.stages, seat.stage},
                    .divide = [&](const FlatOrder& order) { return whole_state(order, layout_); },
                    .all_gradients = layout_.zero_stage() < 2,
                    .all_weights = layout_.zero_stage() < 3};
    if (layout_.chooses_buckets())
      holding.buckets = [&](int64_t elements) { return bucket_count(elements, seat); };
    if (layout_.zero_stage() > 0) {
      holding.owners = layout_.replicas;
      holding.divide = [&](const FlatOrder& order) { return sharded_state(order, seat); };
    }
    return lay_out_state(all_phases(plan_.shards[seat.replica], seat.member), request_.learners, holding,
                         request_.backend);
  }

  // With gradient accumulation, the first round overwrites the sums and the last one updates. Those between
  // are all the same program, so a large batch takes no longer to plan than a small one. From ZeRO stage 2
  // on, the replicas talk in every round, so they all take as many as the one that has the most.
  void write_step(DevicePlan& device, const Seat& seat) {
    const std::span<const Shard> in_step =
        layout_.zero_stage() < 2 ? std::span(plan_.shards).subspan(seat.replica, 1) : plan_.shards;
    const Shard& longest = *std::ranges::max_element(in_step, {}, &Shard::micro_batches);
    const int64_t total = longest.micro_batches();
    const int64_t size = round_size(layout_, longest);
    std::set<int64_t> ends{1};  // of the runs of rounds that are alike
    for (const Shard& shard : in_step) {
      const int64_t rounds = divide_up(shard.micro_batches(), size);
      ends.insert({std::max<int64_t>(rounds - 1, 1), rounds});
    }
    for (int phase = 0; phase < std::ssize(request_.phases); ++phase) {
      int64_t done = 0;
      for (const int64_t end : ends) {
        const Round round =
            training_round(seat, phase, done * size, std::min(size, total - done * size), total);
        device.step.push_back({write_program(round, device.state, seat), end - done, phase});
        done = end;
      }
    }
  }

  DevicePlan plan_device(int replica, int stage, int member) {
    Seat seat{request_, plan_, replica, stage, member};
    for (int other = 0; other < layout_.replicas; ++other)
      seat.replicas.push_back(layout_.rank_of(other, stage, member));
    DevicePlan device{layout_.rank_of(replica, stage, member), stage, lay_out(seat), seat.replicas};

    write_step(device, seat);
    if (request_.evaluates) {
      const Round round{.name = "evaluate",
                        .micro_batches = {graph_for(plan_.shards[replica].largest(), evaluation, member)},
                        .tensor_group = tensor_group(seat)};
      device.evaluate = write_program(round, device.state, seat);
    }

    Draft prime("prime", device.state.buffers);
    if (device.state.inbox_view) prime.upload(Port::samples, device.state.inbox_view);
    device.prime = std::move(prime).finish();
    count_memory(device, plan_, request_.backend);
    return device;
  }

  const PlanRequest& request_;
  const Layout& layout_;
  Plan plan_;
  std::vector<Stripes> stripes_;                           // of the variables, under tensor parallelism
  std::map<std::tuple<int64_t, int, int>, Graph> graphs_;  // by images, phase and member
};

// Chooses the cuts and writes the programs. Packing is the slow part, so this does only as much of it as it
// takes to tell whether the plan fits.
Plan sketch(const PlanRequest& request, bool shared, Aim aim = Aim::speed) {
  const std::vector<Shard> shards = divide_batch(request.layout);
  const auto plan_with = [&](const Cuts& cuts) {
    Plan plan = Planner(request, shards, cuts).plan(shared);
    if (!request.capacities.empty()) pack_to_fit(plan, request.capacities);
    return plan;
  };
  return plan_stages(request, request.network({shards[0].largest(), request.layout.batch, request.trains()}),
                     shards, aim, plan_with);
}

Plan packed(Plan plan) {
  for (DevicePlan& device : plan.devices.distinct) pack_arena(device, 0);
  return plan;
}

Plan verified(Plan plan) {
  std::set<Group> groups;
  const auto finish = [&](Program& program) {
    add_events(program);
    for (const Instruction& instruction : program.instructions) {
      const auto* call = std::get_if<Collective>(&instruction.action);
      if (call != nullptr && call->group.size() > 1) groups.insert(call->group);
    }
  };
  for (DevicePlan& device : plan.devices.distinct) {
    finish(device.prime);
    for (Repeat& repeat : device.step) finish(repeat.program);
    finish(device.evaluate);
  }
  plan.groups.assign(groups.begin(), groups.end());
  verify(plan);
  return plan;
}

}  // namespace

Plan make_plan(const PlanRequest& request) {
  if (request.framework == Framework::pytorch) return plan_pytorch(request);
  // Only in plain data parallelism does nothing in a program depend on the replica's place.
  const Layout& layout = request.layout;
  Plan plan = verified(
      packed(sketch(request, layout.devices() == layout.replicas && layout.zero == 0 && !layout.sync_bn)));
  plan.runnable = true;
  return plan;
}

Plan outline_plan(const PlanRequest& request) {
  return request.framework == Framework::pytorch ? plan_pytorch(request) : verified(plan_memory(request));
}

Plan plan_memory(const PlanRequest& request) {
  if (request.framework == Framework::pytorch) return plan_pytorch(request, /*events=*/false);
  return packed(sketch(request, /*shared=*/true));
}

double rough_fullness(const PlanRequest& request) {
  const bool ours = request.framework == Framework::dpdemo;
  return fullness(ours ? sketch(request, /*shared=*/true, Aim::fitting) : plan_memory(request),
                  request.capacities);
}

}  // namespace dpdemo
