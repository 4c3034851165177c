#pragma once

#include <string>
#include <vector>

#include "plan/cost.h"
#include "plan/cuts.h"
#include "plan/program.h"
#include "plan/request.h"
#include "plan/shards.h"
#include "plan/state.h"

namespace dpdemo {

struct Repeat {
  Program program;
  int64_t times = 1;
  int phase = 0;
};

// All that one device will do. Its programs share one arena, and the lasting state at the start of it.
struct DevicePlan {
  int replica = 0;
  int stage = 0;
  Shard shard;
  State state;
  Group replicas;  // the ranks that hold the same layers, this one included

  Program prime;             // fetches the first samples; from then on each step fetches the next ones
  std::vector<Repeat> step;  // in order; several where there are phases, or many micro-batches
  Program evaluate;          // shard.largest() images forward; empty if the plan does not evaluate

  bool packed = false;  // whether the temporaries have their offsets yet
  int64_t arena_bytes = 0;
  int64_t live_bytes = 0;  // the arena at its peak, without the gaps in the packing
  int64_t page_bytes = 0;  // of each of the two pages in host memory that transfers go through
  // All that counts against the device's capacity. The gaps, and a CPU device's pages, count as activations.
  BytesByUse bytes{};
  std::string peak_at;  // as in "layer4.2.conv3, backward (conv_weight_grad)"

  int64_t planned_bytes() const { return total(bytes); }
  std::vector<const Program*> programs() const;
};

struct Plan {
  std::vector<DevicePlan> devices;  // by rank
  std::vector<Group> groups;        // every group that a collective uses
  Cuts cuts;
  int64_t round_size = 1;  // the micro-batches that go through the pipeline before it drains
  std::vector<Learner> learners;
  std::vector<Phase> phases;

  Graph graph;  // of the first phase, and the first replica's micro-batch
};

// Plans a step, with no hardware. The result has passed the verifier. A layout that makes no sense fails
// with Failure::input; one that is too large for its devices does not.
Plan make_plan(const PlanRequest& request);

// The same bytes in less time. The programs lack their events, and must not be run.
Plan plan_memory(const PlanRequest& request);

// The device that is fullest for its capacity.
int fullest_device(const Plan& plan, const std::vector<int64_t>& capacities);
// Its planned bytes over its capacity. The plan fits if that is at most 1.
double fullness(const Plan& plan, const std::vector<int64_t>& capacities);
// Quicker, for searches. It may be off by some percent, but is always on the same side of 1.
double rough_fullness(const PlanRequest& request);

}  // namespace dpdemo
