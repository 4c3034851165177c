// Data parallelism (PyTorch's DDP).
//
//   What is split:  the batch. Every replica holds all the weights, and takes its share of the images.
//   What is sent:   the gradients, in one all-reduce. Each replica then has their sum over the whole batch.
//   When:           during the backward pass, in buckets. The last layers' gradients are complete first, so
//                   they travel while the earlier layers' are still being computed.
//
// All replicas start from the same weights and apply the same sums, so the weights themselves are never sent.
// Each image's loss is divided by the size of the whole batch, which makes the sum a mean even where the
// shares are unequal. With gradient accumulation, only the last micro-batch sends anything.
#include "parallel/modes.h"

namespace dpdemo {

// Every device updates everything. The biases, the statistics and the loss are small, and are the last sums
// to be complete, so they travel with the last bucket.
Division whole_state(const FlatOrder& order) {
  Division division{.buckets = order.filter_groups, .updated = {order.filters, order.vectors}};
  if (division.buckets.empty()) division.buckets.emplace_back();
  FlatRange& last = division.buckets.back();
  last.count = order.elements() - last.first;
  return division;
}

// The all-reduce runs on the link stream, so the backward pass goes on beside it. The optimizer reads the
// same bytes, and that is what makes it wait (plan/events.cpp).
void split_data(Step& step, const LearnerState& state, const Seat& seat) {
  for (size_t bucket = 0; bucket < state.buckets.size(); ++bucket) {
    if (!step.summed_at[bucket]) continue;
    step.draft.insert_after(*step.summed_at[bucket]);
    step.draft.collective(Collective::Kind::all_reduce, state.buckets[bucket].sums, seat.replicas);
  }
}

}  // namespace dpdemo
