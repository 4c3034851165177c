// Sharded data parallelism (ZeRO stage 1).
//
//   What is split:  the batch, as in data.cpp, and also the update. Each of N replicas owns 1/N of every
//   bucket,
//                   and keeps the optimizer's moments and the fp32 master weights for that part alone.
//   What is sent:   the gradients in a reduce-scatter, which leaves each owner with the sum of its own part.
//                   Then the new weights in an all-gather, in the precision that the network computes in.
//   When:           the gradients during the backward pass, and each bucket's weights right after its update.
//
// An all-reduce is a reduce-scatter followed by an all-gather. This mode only puts the optimizer between the
// two, so it saves memory and sends no more than data parallelism does.
#include "parallel/modes.h"

namespace dpdemo {

// The biases, the statistics and the loss are too small to be worth dividing. They have a bucket of their
// own, and every device updates them.
Division sharded_state(const FlatOrder& order, const Seat& seat) {
  Division division{.buckets = order.filter_groups};
  for (const FlatRange& group : order.filter_groups) {
    const int64_t part = group.count / std::ssize(seat.replicas);
    division.updated.push_back({group.first + seat.replica * part, part});
  }
  division.buckets.push_back({order.filters.end(), order.elements() - order.filters.end()});
  division.updated.push_back(order.vectors);
  return division;
}

void split_sharded(Step& step, const LearnerState& state, const Seat& seat) {
  using Kind = Collective::Kind;
  for (size_t index = 0; index < state.buckets.size(); ++index) {
    if (!step.summed_at[index]) continue;
    const Bucket& bucket = state.buckets[index];
    const bool divided = index + 1 < state.buckets.size();
    step.draft.insert_after(*step.summed_at[index]);
    step.draft.collective(divided ? Kind::reduce_scatter : Kind::all_reduce, bucket.sums, seat.replicas);
    if (!divided) continue;
    step.draft.insert_after(step.updated_at[index]);
    step.draft.collective(Kind::all_gather, bucket.weights, seat.replicas);
  }
}

}  // namespace dpdemo
