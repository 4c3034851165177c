#include "plan/plan.h"

#include <algorithm>

namespace dpdemo {
namespace {

double fullness_of(const Plan& plan, const std::vector<int64_t>& capacities, int rank) {
  return static_cast<double>(plan.devices[rank].planned_bytes()) / static_cast<double>(capacities[rank]);
}

}  // namespace

int64_t Shard::micro_batches() const {
  int64_t count = 0;
  for (const Series& one : series) count += one.count;
  return count;
}

int64_t Shard::images() const {
  int64_t count = 0;
  for (const Series& one : series) count += one.count * one.slice.images;
  return count;
}

int64_t Shard::largest() const { return std::max(series.front().slice.images, series.back().slice.images); }

const Shard::Series& Shard::series_of(int64_t micro_batch) const {
  return micro_batch < series.front().count ? series.front() : series.back();
}

Slice Shard::slice(int64_t micro_batch) const {
  const Series& full = series.front();
  if (micro_batch >= full.count) return series.back().slice;
  return {full.slice.first + micro_batch * full.stride, full.slice.images};
}

std::vector<const Program*> DevicePlan::programs() const {
  std::vector<const Program*> all{&prime};
  for (const Repeat& repeat : step) all.push_back(&repeat.program);
  if (!evaluate.instructions.empty()) all.push_back(&evaluate);
  return all;
}

Group DevicePlan::parties(const Collective& call, int caller) const {
  if (call.kind != Collective::Kind::send && call.kind != Collective::Kind::receive) return call.group;
  const int peer = call.group[0] + caller - rank;  // the same stage of the caller's own pipeline
  return {std::min(caller, peer), std::max(caller, peer)};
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
