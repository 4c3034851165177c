#pragma once

#include <functional>
#include <string>
#include <vector>

#include "parallel/schedule.h"
#include "plan/plan.h"

namespace dpdemo {

// How a step is spread over devices. They form a grid. Each replica holds a copy of the network and takes a
// part of the batch. A replica is a pipeline of `stages`, and a stage is `tensor` devices that divide its
// layers' channels. Data mode has only replicas, model mode only stages, and tensor mode only the third.
struct Layout {
  int replicas = 1;
  int stages = 1;
  int tensor = 1;
  int zero =
      0;  // what the replicas divide: 1 the optimizer's state, 2 also the gradients, 3 also the weights

  int64_t batch = 1;
  int64_t micro_batch = 0;     // 0: a replica's whole part, or an eighth of it in a pipeline
  std::vector<double> shares;  // of the batch, one per replica; none for equal parts

  Schedule schedule;
  std::vector<std::string> split;  // the layers that open chunks 1, 2, ...; none to have them chosen

  bool sync_bn = false;
  bool recompute = false;
  DType link_type = DType::f32;  // that the filters' gradients travel in
  int buckets = 0;               // of a device's filters, each updated as it arrives; 0 for the usual ones
  bool buckets_by_link = false;  // as many as suit the link, in place of that number

  int devices() const { return replicas * stages * tensor; }
  bool chooses_buckets() const { return replicas > 1 && (buckets > 0 || buckets_by_link); }
  // Into how many chunks the network is cut. --split may ask for more than two for each stage.
  int chunks() const {
    if (schedule.kind != Schedule::Kind::interleaved || stages == 1) return stages;
    return split.empty() ? 2 * stages : static_cast<int>(split.size()) + 1;
  }
  int zero_stage() const { return replicas > 1 ? zero : 0; }
  // The members of a tensor group talk most, so they are neighbours.
  int rank_of(int replica, int stage, int member = 0) const {
    return (replica * stages + stage) * tensor + member;
  }
};

// All that a plan depends on.
struct PlanRequest {
  std::function<Graph(const Workload&)> network;
  Layout layout;
  Framework framework = Framework::dpdemo;

  std::vector<Learner> learners{Learner{}};
  std::vector<Phase> phases{Phase{}};  // of a step, in order; none for a plan that only evaluates
  bool dynamic_loss_scale = false;
  bool evaluates = false;

  BackendNeeds backend;
  // One per device, or none if they are alike and unbounded. They only steer a pipeline's cuts.
  std::vector<int64_t> capacities;
  std::vector<double> speeds;
  Pricing pricing;

  bool trains() const { return !phases.empty(); }
};

}  // namespace dpdemo
