#include "runtime/stop_signals.h"

#include <cerrno>
#include <chrono>
#include <cstring>

#include "runtime/ranks.h"

namespace dpdemo {
namespace {

using Clock = std::chrono::steady_clock;

// `timeout` signals its child and then the whole process group. That is one request, not two.
constexpr std::chrono::milliseconds echo{200};

std::atomic<StopSignals::Flags*> current_flags = nullptr;
// Each process keeps its own, because one Ctrl-C reaches them all.
std::atomic<Clock::time_point> first_signal;

void on_signal(int /*signal*/) {
  StopSignals::Flags* flags = current_flags;
  if (flags == nullptr) return;
  const Clock::time_point now = Clock::now();
  Clock::time_point first;
  const bool again = !first_signal.compare_exchange_strong(first, now) && now - first > echo;
  if (again || !flags->accepted) flags->urgent = true;
  flags->requested = true;
}

}  // namespace

StopSignals::StopSignals() : outer_flags_(current_flags.exchange(flags_.data())) {
  first_signal = Clock::time_point();
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < signals.size(); ++i) {
    if (sigaction(signals[i], &action, &outer_actions_[i]) != 0)
      fail(Failure::internal, "cannot catch signal {}: {}", signals[i], std::strerror(errno));
  }
}

StopSignals::~StopSignals() {
  for (size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &outer_actions_[i], nullptr);
  current_flags = outer_flags_;
}

void StopSignals::fail_if_urgent() const {
  if (flags_[0].urgent) fail(Failure::interrupted, "interrupted");
}

void accept_stop_requests(bool accept) {
  if (StopSignals::Flags* flags = current_flags) flags->accepted = accept;
}

bool stop_requested() {
  const StopSignals::Flags* flags = current_flags;
  return flags != nullptr && flags->requested;
}

}  // namespace dpdemo
