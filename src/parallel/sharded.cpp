// Sharded data parallelism: ZeRO (Rajbhandari and others, 2020), whose stage 3 is PyTorch's FSDP.
//
//   What is split:  the batch, as in data.cpp, and the state. Each of N replicas owns 1/N of every bucket.
//                     Stage 1 keeps the optimizer's moments and the fp32 master weights for that part alone.
//                     Stage 2 keeps only that part of the gradients too.
//                     Stage 3 keeps only that part of the weights too.
//   What is sent:   the gradients in a reduce-scatter, which leaves each owner with the sum of its own part.
//                   The weights go in an all-gather, in the precision that the network computes in.
//   When:           stage 1 sends the gradients in the last backward pass, and stages 2 and 3 in every one.
//                   Stages 1 and 2 gather the new weights during the next forward pass. Stage 3 gathers a
//                   bucket just ahead of each use, forward and backward, and drops it afterwards.
//
// An all-reduce is a reduce-scatter followed by an all-gather. Stage 1 only puts the optimizer between the
// two, so it saves memory and sends no more than data parallelism does.
#include <algorithm>

#include "parallel/modes.h"

namespace dpdemo {
namespace {

// A bucket's gradients or weights, and the part of them that this device keeps.
struct Share {
  View whole;
  View own;

  bool has(const View& view) const {
    return view.buffer == whole.buffer && whole.offset <= view.offset &&
           view.offset < whole.offset + whole.bytes();
  }
};

// Instructions that need the whole of a share, and the temporary that holds it meanwhile.
struct Visit {
  const Share* share = nullptr;
  View copy;
  int micro_batch = 0;
  int first = 0;
  int last = 0;

  View own_part(const Seat& seat) const {
    return copy.slice(seat.replica * share->own.elements(), share->own.shape);
  }
};

// The step was written as if the device kept everything. This points the instructions at temporaries instead.
// Gradients get one for each micro-batch, and weights one for as long as no other bucket comes between.
std::vector<Visit> find_visits(Draft& draft, const std::vector<Share>& shares, Use use) {
  std::vector<Visit> visits;
  const auto redirect = [&](View& view, int index) {
    const auto share = std::ranges::find_if(shares, [&](const Share& one) { return one.has(view); });
    if (share == shares.end()) return;
    const int micro_batch = draft[index].micro_batch;
    auto visit = std::ranges::find_if(visits, [&](const Visit& one) {
      return one.share == &*share &&
             (use == Use::weights ? &one == &visits.back() : one.micro_batch == micro_batch);
    });
    if (visit == visits.end())
      visit = visits.insert(visit, {&*share, draft.temporary(share->whole, use), micro_batch, index});
    visit->last = index;
    view.buffer = visit->copy.buffer;
    view.offset -= share->whole.offset;
  };
  for (int index = 0; index <= draft.last(); ++index) {
    for (View& view : draft[index].in) redirect(view, index);
    for (View& view : draft[index].out) redirect(view, index);
  }
  return visits;
}

// The last bucket has the biases, the statistics and the loss. They are too small to be worth dividing.
size_t divided_buckets(const LearnerState& learner) { return learner.buckets.size() - 1; }

std::vector<Share> passing_gradients(const State& state, const LearnerState& learner) {
  std::vector<Share> shares;
  for (size_t i = 0; i < divided_buckets(learner); ++i) {
    if (!state.keeps(learner.buckets[i].sums))
      shares.push_back({learner.buckets[i].sums, learner.parts[i].gradients});
  }
  return shares;
}

// A GAN's phase trains one network, and reads both.
std::vector<Share> passing_weights(const State& state) {
  std::vector<Share> shares;
  for (const LearnerState& learner : state.learners) {
    for (size_t i = 0; i < divided_buckets(learner); ++i) {
      const Bucket& bucket = learner.buckets[i];
      if (!state.keeps(bucket.weights)) shares.push_back({bucket.weights, learner.parts[i].master});
      if (bucket.averaged_weights) shares.push_back({bucket.averaged_weights, learner.parts[i].average});
    }
  }
  return shares;
}

// Stage 1 scatters the sums where they lie, once all micro-batches are in them.
void reduce_kept_sums(Step& step, const State& state, const LearnerState& learner, const Seat& seat) {
  std::vector<Arrival> arrivals;
  for (size_t i = 0; i < learner.buckets.size(); ++i) {
    const std::optional<int> summed_at = step.summed_at[i];
    const View& sums = learner.buckets[i].sums;
    if (!summed_at || !state.keeps(sums)) continue;
    step.draft.insert_after(*summed_at);
    if (i == divided_buckets(learner)) {
      step.draft.collective(Collective::Kind::all_reduce, sums, seat.replicas);
      continue;
    }
    const View sent = for_the_link(step.draft, sums, seat);
    step.draft.collective(Collective::Kind::reduce_scatter, sent, seat.replicas);
    const View& own = learner.parts[i].gradients;
    arrivals.push_back({sent.slice(seat.replica * own.elements(), own.shape), own});
  }
  from_the_link(step, arrivals);
}

// Stages 2 and 3 scatter each micro-batch's gradients as they appear. The device adds its part to its sum one
// bucket later, so that the link works while the next bucket is computed.
void scatter_gradients(Draft& draft, const std::vector<Share>& shares, std::vector<Visit> visits,
                       int computed_at, const Round& round, const Seat& seat) {
  std::ranges::stable_sort(visits, {}, &Visit::last);
  const auto clear = [&](const View& view) { draft.compute(op::MultiplyAdd{}, {{}, {}, {}}, {view}); };
  for (Visit& visit : visits) {
    draft.insert_after(visit.first - 1);
    clear(visit.copy);  // for the gaps between the filters, and for any that get no gradient
    draft.insert_after(visit.last);
    visit.copy = for_the_link(draft, visit.copy, seat);
    draft.collective(Collective::Kind::reduce_scatter, visit.copy, seat.replicas);
  }
  for (const Share& share : shares) {
    bool empty = round.opens;
    for (size_t i = 0; i < visits.size(); ++i) {
      if (visits[i].share != &share) continue;
      draft.insert_after(i + 1 < visits.size() ? visits[i + 1].last : computed_at);
      draft.compute(empty ? Op{op::Cast{}} : Op{op::Accumulate{}}, {visits[i].own_part(seat)}, {share.own});
      empty = false;
    }
    draft.insert_after(0);
    if (empty) clear(share.own);
  }
}

// Stage 3 starts each gather when the bucket before it is first used.
void gather_ahead(Draft& draft, const std::vector<Visit>& visits, const Seat& seat) {
  int ahead = 0;
  for (const Visit& visit : visits) {
    draft.insert_after(ahead);
    draft.compute(op::Cast{}, {visit.share->own}, {visit.own_part(seat)});
    draft.collective(Collective::Kind::all_gather, visit.copy, seat.replicas);
    ahead = visit.first - 1;
  }
}

// Whether the learner may have been updated since the phase before this one began. A phase that is not part
// of every step may not have run, and then the one before it counts.
bool has_new_weights(int learner, const Round& round, const std::vector<Phase>& phases) {
  if (round.phase == nullptr) return true;
  if (round.first > 0) return false;
  for (auto index = static_cast<size_t>(round.phase - phases.data());;) {
    index = (index + phases.size() - 1) % phases.size();
    if (phases[index].updates && phases[index].learner == learner) return true;
    if (phases[index].every == 1) return false;
  }
}

// Stages 1 and 2 gather in place, first layers first. Each layer waits only for its own bucket.
void gather_kept_weights(Draft& draft, const State& state, const Round& round, const Seat& seat) {
  draft.insert_after(0);
  for (int index = 0; index < std::ssize(state.learners); ++index) {
    if (!has_new_weights(index, round, seat.request.phases)) continue;
    const LearnerState& learner = state.learners[index];
    for (size_t i = divided_buckets(learner); i-- > 0;) {
      if (state.keeps(learner.buckets[i].weights))
        draft.collective(Collective::Kind::all_gather, learner.buckets[i].weights, seat.replicas);
    }
  }
}

}  // namespace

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

void split_sharded(Step& step, const State& state, const Round& round, const Seat& seat) {
  Draft& draft = step.draft;
  const LearnerState* learner = round.phase != nullptr ? &state.learners[round.phase->learner] : nullptr;
  const std::vector<Share> gradients =
      learner != nullptr ? passing_gradients(state, *learner) : std::vector<Share>();
  const std::vector<Share> weights = passing_weights(state);
  const std::vector<Visit> writes = find_visits(draft, gradients, Use::gradients);
  const std::vector<Visit> reads = find_visits(draft, weights, Use::weights);

  // A replica with fewer micro-batches than the others only joins the calls of its idle ones.
  const int computed_at = step.computed_at.value_or(draft.last());
  for (int index = 1; index <= computed_at; ++index) {
    if (draft[index].micro_batch >= std::ssize(round.micro_batches) - round.idle) draft.drop(index);
  }

  if (learner != nullptr && round.closes) reduce_kept_sums(step, state, *learner, seat);
  scatter_gradients(draft, gradients, writes, computed_at, round, seat);
  gather_ahead(draft, reads, seat);
  gather_kept_weights(draft, state, round, seat);
}

}  // namespace dpdemo
