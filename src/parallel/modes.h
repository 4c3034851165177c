#pragma once

#include "parallel/request.h"
#include "parallel/stripes.h"
#include "plan/plan.h"

// The ways to split a step, with a file for each. A mode says how the lasting state is divided, and adds its
// traffic to the step of a device that trains alone (plan/step.h). The planner combines them.
namespace dpdemo {

// One device's place in the layout.
struct Seat {
  const PlanRequest& request;
  const Plan& plan;  // so far only its cuts, shards and graph
  int replica;
  int stage;
  int member;      // of its tensor group
  Group replicas;  // the ranks that hold the same weights

  // The rank that has this device's place in another stage.
  int rank_in(int other_stage) const { return request.layout.rank_of(replica, other_stage, member); }
};

// data.cpp
Division whole_state(const FlatOrder& order, const Layout& layout);
// For a layout that chooses its buckets.
int64_t bucket_count(int64_t elements, const Seat& seat);
// What goes over the link for a bucket's sums: they themselves, or a copy in the layout's 16-bit type.
View for_the_link(Draft& draft, const View& sums, const Seat& seat);
struct Arrival {
  View arrived;
  View sums;
};
// Puts what arrived in 16 bits back into the fp32 sums. It waits until the backward pass is over, which would
// otherwise stop for the link.
void from_the_link(Step& step, const std::vector<Arrival>& arrivals);
void split_data(Step& step, const LearnerState& state, const Seat& seat);

// sharded.cpp
Division sharded_state(const FlatOrder& order, const Seat& seat);
void split_sharded(Step& step, const State& state, const Round& round, const Seat& seat);

// tensor.cpp gives one member's graph, for these stripes of the variables.
Graph split_tensors(const Graph& graph, const std::vector<Stripes>& variables, int member, int members);

// sync_batch_norm.cpp
void sync_batch_norm(Draft& draft, const Round& round, const Seat& seat);

// pipeline.cpp
int64_t round_size(const Layout& layout, const Shard& shard);
void write_stage(StepWriter& writer, const Round& round, const Seat& seat);

// The cuts that --split names, or else those that are fastest whatever their memory. Fails like a plan.
Cuts fastest_cuts(const PlanRequest& request, const Graph& graph, int micro_batches);

// To learn whether a pipeline fits, any cuts that do are enough, and they are quicker to find.
enum class Aim { speed, fitting };

// cuts.cpp chooses a pipeline's cuts, and returns their plan. `graph` is for the largest micro-batch.
Plan plan_stages(const PlanRequest& request, Graph graph, const std::vector<Shard>& shards, Aim aim,
                 const std::function<Plan(const Cuts&)>& plan_with);

}  // namespace dpdemo
