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
#include <algorithm>
#include <cmath>

#include "parallel/modes.h"

namespace dpdemo {

// Every device updates everything. The biases, the statistics and the loss are small, and are the last sums
// to be complete, so they travel with the last bucket, unless that is rounded to 16 bits.
Division whole_state(const FlatOrder& order, const Layout& layout) {
  Division division{.buckets = order.filter_groups, .updated = {order.filters, order.vectors}};
  if (layout.chooses_buckets()) {
    division.updated = order.filter_groups;  // so that the first need not wait for the last
    division.updated.push_back(order.vectors);
  }
  if (division.buckets.empty() || (layout.replicas > 1 && layout.link_type != DType::f32))
    division.buckets.push_back({order.filters.end()});
  FlatRange& last = division.buckets.back();
  last.count = order.elements() - last.first;
  return division;
}

// Each bucket costs the link's latency, and nothing hides the last one's time. With k buckets that comes to
// k * latency + whole / k, which is least at the square root of their ratio.
int64_t bucket_count(int64_t elements, const Seat& seat) {
  const Layout& layout = seat.request.layout;
  if (!layout.buckets_by_link) return layout.buckets;
  const auto hop = [&](double bytes) {
    return seat.request.pricing.message(bytes, layout.rank_of(0, seat.stage), layout.rank_of(1, seat.stage));
  };
  const double part = static_cast<double>(elements * size_of(layout.link_type)) / layout.replicas;
  return std::llround(std::clamp(std::sqrt(hop(part) / hop(0)), 1.0, 64.0));
}

View for_the_link(Draft& draft, const View& sums, const Seat& seat) {
  const DType type = seat.request.layout.link_type;
  if (type == DType::f32) return sums;
  View narrow = draft.temporary({type, sums.shape}, Use::link);
  draft.compute(op::Cast{}, {sums}, {narrow});
  return narrow;
}

void from_the_link(Step& step, const std::vector<Arrival>& arrivals) {
  step.draft.insert_after(step.computed_at.value_or(0));
  for (const auto& [arrived, sums] : arrivals) {
    if (arrived.dtype != DType::f32) step.draft.compute(op::Cast{}, {arrived}, {sums});
  }
}

// The all-reduce runs on the link stream, so the backward pass goes on beside it. The optimizer reads the
// same bytes, and that is what makes it wait (plan/events.cpp).
void split_data(Step& step, const LearnerState& state, const Seat& seat) {
  std::vector<Arrival> arrivals;
  for (size_t index = 0; index < state.buckets.size(); ++index) {
    const Bucket& bucket = state.buckets[index];
    if (!step.summed_at[index]) continue;
    step.draft.insert_after(*step.summed_at[index]);
    const View sent = bucket.weights ? for_the_link(step.draft, bucket.sums, seat) : bucket.sums;
    step.draft.collective(Collective::Kind::all_reduce, sent, seat.replicas);
    arrivals.push_back({sent, bucket.sums});
  }
  from_the_link(step, arrivals);
}

}  // namespace dpdemo
