#include "runtime/ranks.h"

#include <algorithm>
#include <thread>

#include "runtime/child.h"
#include "runtime/stall_watch.h"

namespace dpdemo {
namespace {

using Children = std::vector<std::unique_ptr<Child>>;

void start_beating(Pulse& pulse) {
  std::thread([&pulse] {
    while (true) {
      ++pulse.beats;
      std::this_thread::sleep_for(Child::tick);
    }
  }).detach();
}

// Returns when all ranks have ended well, and throws as soon as one has not.
void watch_ranks(const Children& ranks, std::span<const Pulse> pulses, const StopSignals& signals,
                 double timeout_seconds) {
  std::vector<std::string> names(ranks.size());
  for (size_t index = 0; index < ranks.size(); ++index) names[index] = fmt::format("device {}", index);
  StallWatch stalls(names, timeout_seconds);
  WatchClock clock;
  std::vector<Vitals> vitals(ranks.size());

  while (std::ranges::any_of(ranks, &Child::running)) {
    Child::listen(ranks);
    signals.fail_if_urgent();
    // Once a rank has vanished, what the others have to say is only the echo of that.
    const bool any_vanished = std::ranges::any_of(ranks, &Child::vanished);
    for (size_t index = 0; index < ranks.size(); ++index) {
      try {
        if (!any_vanished || ranks[index]->vanished()) ranks[index]->check();
      } catch (const Error& error) {
        fail(error.kind(), "{}{}", ranks.size() > 1 ? names[index] + ": " : "", error.what());
      }
      vitals[index] = read_vitals(pulses[index]);
      vitals[index].finished = !ranks[index]->running();
    }
    if (timeout_seconds > 0) stalls.look(vitals, clock.seconds_since_last_turn());
  }
}

// Ranks whose link must be shut down in good order get two seconds for that.
void abandon(const Children& ranks, std::span<Pulse> pulses) {
  for (Pulse& pulse : pulses) pulse.abandoned = true;
  const auto until = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  for (size_t index = 0; index < ranks.size(); ++index) {
    while (ranks[index]->running() && pulses[index].must_abort && std::chrono::steady_clock::now() < until)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

void Rank::guard(const std::function<void()>& work) const {
  try {
    work();
  } catch (...) {
    report_(current_error());
    throw;
  }
}

std::vector<std::string> run_ranks(int count, const RankBody& body, double timeout_seconds) {
  const StopSignals signals;
  const SharedArray<Pulse> pulses(count);
  Children ranks(count);
  for (int index = 0; index < count; ++index) {
    ranks[index] = std::make_unique<Child>([&](const Child::Report& report) {
      own_pulse = &pulses[index];
      if (timeout_seconds > 0) start_beating(*own_pulse);
      return body(Rank(index, report));
    });
  }

  try {
    watch_ranks(ranks, pulses, signals, timeout_seconds);
  } catch (...) {
    abandon(ranks, pulses);
    throw;  // and the destructors kill whoever is left
  }

  std::vector<std::string> replies(count);
  std::ranges::transform(ranks, replies.begin(), &Child::result);
  return replies;
}

void run_apart(int tasks, int slots, const std::function<void(int task, int slot)>& body,
               const std::function<void(const Ended&)>& ended) {
  using Clock = std::chrono::steady_clock;
  const StopSignals signals;
  accept_stop_requests();
  Children workers(slots);  // null while a slot is free
  std::vector<std::pair<int, Clock::time_point>> begun(slots);
  bool stopping = false;

  for (int next = 0;;) {
    for (int slot = 0; slot < slots && next < tasks && !stop_requested(); ++slot) {
      if (workers[slot]) continue;
      workers[slot] = std::make_unique<Child>([&](const Child::Report& /*report*/) {
        signals.leave_to_parent();
        body(next, slot);
        return std::string();
      });
      begun[slot] = {next++, Clock::now()};
    }
    if (std::ranges::all_of(workers, std::logical_not())) break;

    Child::listen(workers);
    signals.fail_if_urgent();
    const bool pass_on = stop_requested() && !std::exchange(stopping, true);
    for (int slot = 0; slot < slots; ++slot) {
      if (!workers[slot]) continue;
      // The worker may have had the user's Ctrl-C itself, and this signal does not count as a second one.
      if (pass_on) workers[slot]->send_signal(SIGUSR1);
      std::optional<Error> error;
      try {
        workers[slot]->check();
        if (workers[slot]->running()) continue;
      } catch (const Error& failure) {
        error = stopping && !workers[slot]->running() ? Error(Failure::interrupted, "interrupted") : failure;
      }
      workers[slot].reset();
      const auto& [task, start] = begun[slot];
      ended({task, slot, std::chrono::duration<double>(Clock::now() - start).count(), error});
    }
  }
  if (stop_requested()) fail(Failure::interrupted, "interrupted. Runs that had not begun were left out.");
}

}  // namespace dpdemo
