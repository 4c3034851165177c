#include "plan/plan.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/error.h"
#include "graph/fuse.h"
#include "plan/balance.h"
#include "plan/events.h"
#include "plan/lower.h"
#include "plan/memory.h"
#include "plan/recompute.h"
#include "plan/verify.h"
#include "plan/writer.h"

namespace dpdemo {
namespace {

// A pipeline's program spells out every micro-batch. To keep it short, the pipeline drains after 16 for each
// stage, at the price of at most 6% of idle time. With one stage nothing is lost by draining after every one.
int64_t round_size(const Layout& layout, const Shard& shard) {
  if (layout.schedule.kind == Schedule::Kind::custom) return shard.micro_batches();
  return layout.stages == 1 ? 1 : std::min<int64_t>(shard.micro_batches(), std::max(64, 16 * layout.stages));
}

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

// Plans every device, for one choice of cuts.
class Planner {
 public:
  Planner(const PlanRequest& request, const std::vector<Shard>& shards, Cuts cuts)
      : request_(request), layout_(request.layout), shards_(shards), cuts_(std::move(cuts)) {}

  // With `skip_twins`, a replica that would be just as full as the one before it is left empty.
  Plan plan(bool skip_twins) {
    Plan plan{.cuts = cuts_,
              .round_size = round_size(layout_, shards_[0]),
              .learners = request_.learners,
              .phases = request_.phases,
              .graph = all_phases(shards_[0])[0]->graph};
    const std::vector<LayerCost> costs = layer_costs(plan.graph);
    times_.assign(layout_.stages, {0, 0});
    for (int layer = 0; layer < std::ssize(costs); ++layer) {
      const int stage = stage_of(cuts_, layer);
      times_[stage].forward += costs[layer].time.forward / stage_speed(request_, stage);
      times_[stage].backward += costs[layer].time.backward / stage_speed(request_, stage);
    }
    for (int replica = 0; replica < layout_.replicas; ++replica) {
      const bool skip = skip_twins && is_twin(replica);
      for (int stage = 0; stage < layout_.stages; ++stage) {
        plan.devices.push_back(skip ? DevicePlan{replica, stage} : plan_device(replica, stage));
      }
    }
    return plan;
  }

 private:
  static constexpr int evaluation = -1;  // in place of a phase

  bool is_twin(int replica) const {
    if (replica == 0) return false;
    const auto sizes = [](const Shard::Series& series) {
      return std::pair(series.slice.images, series.count);
    };
    const auto own = request_.capacities.begin() + layout_.rank_of(replica, 0);
    return std::ranges::equal(shards_[replica].series, shards_[replica - 1].series, {}, sizes, sizes) &&
           std::equal(own, own + layout_.stages, own - layout_.stages);
  }

  const StagedGraph& staged(int64_t images, int phase) {
    const std::pair key{images, phase};
    if (!graphs_.contains(key)) {
      Graph graph = request_.network({images, layout_.batch, phase != evaluation, std::max(phase, 0)});
      if (phase != evaluation) {
        recompute(graph, cuts_, layout_.recompute ? Recompute::segments : Recompute::cheap);
        fuse_backward(graph, [&](int a, int b) { return stage_of(cuts_, a) == stage_of(cuts_, b); });
      }
      graphs_.try_emplace(key, std::move(graph), cuts_);
    }
    return graphs_.at(key);
  }

  std::vector<const StagedGraph*> all_phases(const Shard& shard) {
    std::vector<const StagedGraph*> graphs;
    graphs.reserve(request_.phases.size());
    for (int phase = 0; phase < std::ssize(request_.phases); ++phase)
      graphs.push_back(&staged(shard.largest(), phase));
    if (graphs.empty()) graphs.push_back(&staged(shard.largest(), evaluation));
    return graphs;
  }

  Round training_round(const Shard& shard, int phase, int64_t first, int64_t count) {
    const Phase& own = request_.phases[phase];
    const bool last = first + count == shard.micro_batches();
    Round round{.phase = &own,
                .opens = first == 0 && (phase == 0 || request_.phases[phase - 1].updates),
                .closes = last && own.updates};
    round.name = first == 0 ? (last ? "step" : "first micro-batches")
                            : (last ? "last micro-batches" : "further micro-batches");
    if (first > 0 && round.closes) round.name += " and update";
    if (!own.name.empty()) round.name = first == 0 && last ? own.name : own.name + ", " + round.name;
    for (int64_t index = first; index < first + count; ++index) {
      const Shard::Series& series = shard.series_of(index);
      round.micro_batches.push_back({&staged(series.slice.images, phase), series.wave});
    }
    if (!round.micro_batches[0].staged->follows_schedule()) return taking_turns(std::move(round));
    const Orders orders = stage_orders(layout_.schedule, layout_.stages, static_cast<int>(count));
    for (const Pass& pass : play(orders, times_, layout_.schedule.name)) {
      round.timeline.push_back({pass.micro_batch, &round.micro_batches[pass.micro_batch].staged->work(pass)});
    }
    return round;
  }

  // One micro-batch after another, and one stage at a time.
  static Round taking_turns(Round round) {
    for (int index = 0; index < std::ssize(round.micro_batches); ++index) {
      for (const StagedGraph::Work& work : round.micro_batches[index].staged->turns()) {
        round.timeline.push_back({index, &work});
      }
    }
    return round;
  }

  Round evaluation_round(const Shard& shard) {
    return taking_turns({.name = "evaluate", .micro_batches = {{&staged(shard.largest(), evaluation), {}}}});
  }

  DevicePlan plan_device(int replica, int stage) {
    const Shard& shard = shards_[replica];
    const std::vector<const StagedGraph*> graphs = all_phases(shard);
    const Graph& graph = graphs[0]->graph;
    DevicePlan device{replica, stage, shard, lay_out_state(graphs, request_, cuts_, replica, stage)};
    for (int other = 0; other < layout_.replicas; ++other)
      device.replicas.push_back(layout_.rank_of(other, stage));
    const Seat seat{request_, device.state, replica, stage, device.replicas};
    const auto with_peak = [&](Program program) {
      work_in_place(program);
      device.page_bytes = std::max(device.page_bytes, program.page_bytes);
      const Peak peak = find_peak(program);
      if (total(peak.live) > device.live_bytes) record_peak(device, program, peak, graph, graphs.size() > 1);
      return program;
    };

    // The first round overwrites the sums and the last one updates. Those between are all the same program.
    const int64_t size = round_size(layout_, shard);
    const int64_t rounds = divide_up(shard.micro_batches(), size);
    for (int phase = 0; phase < std::ssize(request_.phases); ++phase) {
      const auto add_rounds = [&](int64_t round, int64_t times) {
        const int64_t count = std::min(size, shard.micro_batches() - round * size);
        device.step.push_back(
            {with_peak(lower(training_round(shard, phase, round * size, count), seat)), times, phase});
      };
      add_rounds(0, 1);
      if (rounds > 2) add_rounds(1, rounds - 2);
      if (rounds > 1) add_rounds(rounds - 1, 1);
    }

    ProgramWriter prime("prime", device.state.buffers);
    if (device.state.inbox_view) prime.upload(Port::samples, device.state.inbox_view);
    device.prime = std::move(prime).finish();
    if (request_.evaluates) device.evaluate = with_peak(lower(evaluation_round(shard), seat));
    if (request_.on_host) device.bytes[static_cast<size_t>(Use::activations)] += 2 * device.page_bytes;
    return device;
  }

  static void record_peak(DevicePlan& device, const Program& program, const Peak& peak, const Graph& graph,
                          bool has_phases) {
    device.arena_bytes = device.live_bytes = total(peak.live);
    device.bytes = peak.live;
    const Instruction& at = program.instructions[peak.instruction];
    device.peak_at = at.layer < 0 ? fmt::format("{} ({})", program.name, name_of(at))
                                  : fmt::format("{}, {} ({})", graph.layers[at.layer],
                                                at.backward ? "backward" : "forward", name_of(at));
    if (has_phases && at.layer >= 0) device.peak_at += " in " + program.name;
  }

  const PlanRequest& request_;
  const Layout& layout_;
  const std::vector<Shard>& shards_;
  Cuts cuts_;
  std::vector<StageTime> times_;
  std::map<std::pair<int64_t, int>, StagedGraph> graphs_;  // by images and phase
};

// No packing can be smaller than the bytes that are alive at once, and 3% more will do. So will whatever fits
// in `capacity`.
void pack_arena(DevicePlan& device, int64_t capacity) {
  const int64_t enough = capacity - (device.planned_bytes() - device.arena_bytes);
  const int64_t aim = device.live_bytes + device.live_bytes / 32;
  int64_t arena_bytes = 0;
  const auto pack_program = [&](Program& program) {
    if (!device.packed || program.arena_bytes() > aim) assign_offsets(program, {aim, std::max(aim, enough)});
    arena_bytes = std::max(arena_bytes, program.arena_bytes());
  };
  for (Repeat& repeat : device.step) pack_program(repeat.program);
  pack_program(device.evaluate);
  device.bytes[static_cast<size_t>(Use::activations)] += arena_bytes - device.arena_bytes;
  device.arena_bytes = arena_bytes;
  device.packed = true;
}

// Chooses the cuts and writes the programs. Packing is the slow part, so this does only as much of it as it
// takes to tell whether the plan fits.
Plan sketch(const PlanRequest& request, bool skip_twins) {
  const Layout& layout = request.layout;
  const std::vector<Shard> shards = divide_batch(layout);
  Graph graph = request.network({shards[0].largest(), layout.batch, request.trains()});
  check_layout(layout, shards, graph);

  const auto plan_with = [&](const Cuts& cuts) {
    Plan plan = Planner(request, shards, cuts).plan(skip_twins);
    for (size_t rank = 0; rank < request.capacities.size() && fullness(plan, request.capacities) <= 1;
         ++rank) {
      pack_arena(plan.devices[rank], request.capacities[rank]);
    }
    return plan;
  };
  if (layout.stages == 1 || !layout.split.empty()) return plan_with(named_cuts(graph.layers, layout.split));
  if (layout.recompute) recompute(graph, {}, Recompute::segments);
  const auto micro_batches = static_cast<int>(round_size(layout, shards[0]));
  return plan_balanced(request, graph, stage_orders(layout.schedule, layout.stages, micro_batches),
                       plan_with);
}

std::vector<Group> groups_of(const Plan& plan) {
  std::set<Group> groups;
  for (const DevicePlan& device : plan.devices) {
    for (const Program* program : device.programs()) {
      for (const Instruction& instruction : program->instructions) {
        const auto* collective = std::get_if<Collective>(&instruction.action);
        if (collective != nullptr && collective->group.size() > 1) groups.insert(collective->group);
      }
    }
  }
  return {groups.begin(), groups.end()};
}

double fullness_of(const Plan& plan, const std::vector<int64_t>& capacities, int rank) {
  return static_cast<double>(plan.devices[rank].planned_bytes()) / static_cast<double>(capacities[rank]);
}

}  // namespace

std::vector<const Program*> DevicePlan::programs() const {
  std::vector<const Program*> all{&prime};
  for (const Repeat& repeat : step) all.push_back(&repeat.program);
  if (!evaluate.instructions.empty()) all.push_back(&evaluate);
  return all;
}

Plan plan_memory(const PlanRequest& request) {
  Plan plan = sketch(request, /*skip_twins=*/false);
  for (DevicePlan& device : plan.devices) pack_arena(device, 0);
  return plan;
}

double rough_fullness(const PlanRequest& request) {
  return fullness(sketch(request, /*skip_twins=*/true), request.capacities);
}

Plan make_plan(const PlanRequest& request) {
  Plan plan = plan_memory(request);
  for (DevicePlan& device : plan.devices) {
    add_events(device.prime);
    for (Repeat& repeat : device.step) add_events(repeat.program);
    add_events(device.evaluate);
  }
  plan.groups = groups_of(plan);
  verify(plan);
  return plan;
}

int fullest_device(const Plan& plan, const std::vector<int64_t>& capacities) {
  int fullest = 0;
  for (int rank = 1; rank < std::ssize(plan.devices); ++rank) {
    if (fullness_of(plan, capacities, rank) > fullness_of(plan, capacities, fullest)) fullest = rank;
  }
  return fullest;
}

double fullness(const Plan& plan, const std::vector<int64_t>& capacities) {
  return fullness_of(plan, capacities, fullest_device(plan, capacities));
}

}  // namespace dpdemo
