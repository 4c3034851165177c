#include "runtime/stall_watch.h"

#include <algorithm>
#include <utility>

namespace dpdemo {

Vitals read_vitals(const Pulse& pulse) {
  // In this order: a thread notes progress before it counts as working, so one that has only just ended a
  // long wait is never taken for stuck.
  const bool working = pulse.working > 0;
  return {pulse.beats, pulse.progress, working};
}

double WatchClock::seconds_since_last_turn() {
  const auto before = std::exchange(last_, std::chrono::steady_clock::now());
  return std::min(std::chrono::duration<double>(last_ - before).count(), 0.25);
}

StallWatch::StallWatch(std::vector<std::string> names, double timeout_seconds)
    : names_(std::move(names)), timeout_(timeout_seconds), records_(names_.size()) {}

template <class Condition>
std::string StallWatch::names_of(Condition condition) const {
  std::string names;
  for (size_t rank = 0; rank < records_.size(); ++rank) {
    if (!records_[rank].vitals.finished && condition(records_[rank]))
      names += (names.empty() ? "" : ", ") + names_[rank];
  }
  return names;
}

void StallWatch::look(const std::vector<Vitals>& vitals, double seconds) {
  for (size_t rank = 0; rank < records_.size(); ++rank) {
    Record& record = records_[rank];
    record.silent = vitals[rank].beats == record.vitals.beats ? record.silent + seconds : 0;
    record.still = vitals[rank].progress == record.vitals.progress ? record.still + seconds : 0;
    record.vitals = vitals[rank];
  }

  const auto is_still = [&](const Record& rank) { return rank.still > timeout_; };
  const std::string still = names_of(is_still);
  const bool all_still = !still.empty() && still == names_of([](const Record& /*rank*/) { return true; });
  const std::string stuck =
      names_of([&](const Record& rank) { return rank.vitals.working && is_still(rank); });
  const bool any_silent = !names_of([&](const Record& rank) { return rank.silent > timeout_; }).empty();
  if (!all_still && stuck.empty() && !any_silent) return;

  // A frozen process explains all else, even if its last beat came a little after the others' last progress.
  const std::string frozen = names_of([&](const Record& rank) { return rank.silent > timeout_ / 2; });
  if (!frozen.empty()) {
    fail(Failure::device,
         "{}: stalled, with no sign of life within the --timeout of {:g} s. The process is stopped, or its "
         "machine is swapping, down or cut off.",
         frozen, timeout_);
  }
  if (!stuck.empty()) {
    fail(Failure::device,
         "{}: stalled, with no progress for {:g} s. A library call, or reading or writing a file, has not "
         "returned. If it is only slow, raise --timeout.",
         stuck, timeout_);
  }
  fail(Failure::device,
       "{}: stalled, after waiting {:g} s for a GPU or a link. `dpdemo doctor` tests them. If they are only "
       "slow, raise --timeout.",
       still, timeout_);
}

}  // namespace dpdemo
