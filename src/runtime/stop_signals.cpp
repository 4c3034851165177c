#include "runtime/stop_signals.h"

#include <cerrno>
#include <chrono>
#include <cstring>

#include "core/error.h"

namespace dpdemo {
namespace {

// `timeout` signals its child and then the whole process group. That is one request, not two.
constexpr std::chrono::milliseconds signal_echo{200};

std::atomic<StopSignals::Flags*> current_flags = nullptr;
// Each process keeps its own, because one Ctrl-C reaches them all.
std::atomic<std::chrono::steady_clock::time_point> first_demand;

// A closed terminal, a scheduler's warning, a limit on CPU time or a power cut. These may come several times,
// or be followed by SIGTERM, and that must not cost the checkpoint.
void on_warning(int /*signal*/) {
  StopSignals::Flags* flags = current_flags;
  if (flags == nullptr) return;
  if (!flags->accepted) flags->urgent = true;
  flags->requested = true;
}

// Somebody wants the run to end. If they say so twice, they will not wait for a checkpoint.
void on_demand(int signal) {
  const auto now = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point first;
  const bool again = !first_demand.compare_exchange_strong(first, now) && now - first > signal_echo;
  if (StopSignals::Flags* flags = current_flags; flags != nullptr && again) flags->urgent = true;
  on_warning(signal);
}

}  // namespace

StopSignals::StopSignals() : outer_flags_(current_flags.exchange(flags_.data())) {
  first_demand = std::chrono::steady_clock::time_point();
  const auto handle = [&](int signal, void (*handler)(int)) {
    const auto check = [&](int result) {
      if (result != 0) fail(Failure::internal, "cannot catch signal {}: {}", signal, std::strerror(errno));
    };
    struct sigaction action {};
    check(sigaction(signal, nullptr, &action));
    if (signal == SIGHUP && action.sa_handler == SIG_IGN) return;  // under nohup
    outer_actions_.emplace_back(signal, action);
    action = {};
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    check(sigaction(signal, &action, nullptr));
  };
  for (const int signal : {SIGINT, SIGTERM, SIGQUIT}) handle(signal, on_demand);
  for (const int signal : {SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU, SIGALRM, SIGPWR}) handle(signal, on_warning);
  for (const int signal : {SIGPIPE, SIGXFSZ}) handle(signal, SIG_IGN);
}

void StopSignals::restore() const {
  for (const auto& [signal, action] : outer_actions_) sigaction(signal, &action, nullptr);
  current_flags = outer_flags_;
}

void StopSignals::fail_if_urgent() const {
  if (flags_[0].urgent) fail(Failure::interrupted, "interrupted");
}

void StopSignals::leave_to_parent() const {
  restore();
  if (flags_[0].requested) fail(Failure::interrupted, "interrupted");  // between the fork and now
}

void accept_stop_requests(bool accept) {
  if (StopSignals::Flags* flags = current_flags) flags->accepted = accept;
}

bool stop_requested() {
  const StopSignals::Flags* flags = current_flags;
  return flags != nullptr && flags->requested;
}

}  // namespace dpdemo
