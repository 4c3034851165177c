#pragma once

#include "parallel/request.h"
#include "plan/plan.h"

namespace dpdemo {

// Plans a step, with no hardware. The result has passed the verifier. A layout that makes no sense fails
// with Failure::input; one that is too large for its devices does not.
Plan make_plan(const PlanRequest& request);

// The same memory and the same estimate, in the time that one replica takes to plan. Replicas that differ
// only in their place, such as in which part of a bucket they own, share the first one's programs. It cannot
// be run.
Plan outline_plan(const PlanRequest& request);

// An outline without the events, which is quicker still and only tells the memory.
Plan plan_memory(const PlanRequest& request);

// The plan's fullness, for searches. It may be off by some percent, but is always on the same side of 1.
double rough_fullness(const PlanRequest& request);

// Finds an n from `least` to `most` for which fullness(n) <= 1 < fullness(n + 1). Returns 0 if not even
// `least` fits, and `most` if that does. Memory grows almost in a straight line, so this takes few calls.
int64_t largest_fitting(int64_t least, int64_t most, const std::function<double(int64_t)>& fullness);

// One shard per replica. Fails with Failure::input if a replica would get no image.
std::vector<Shard> divide_batch(const Layout& layout);

}  // namespace dpdemo
