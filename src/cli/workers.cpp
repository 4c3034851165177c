#include "cli/workers.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <vector>

#include "runtime/ranks.h"
#include "runtime/shared_array.h"

namespace dpdemo {
namespace {

using Clock = std::chrono::steady_clock;
using Message = std::array<char, 4096>;

void check(bool succeeded, const char* call) {
  if (!succeeded) fail(Failure::internal, "{} failed: {}", call, std::strerror(errno));
}

// While it lives, these signals wait to be asked for.
class HeldSignals {
 public:
  HeldSignals() {
    check(std::signal(SIGCHLD, SIG_DFL) != SIG_ERR, "signal");  // if ignored, no one could wait for a child
    check(sigemptyset(&held_) == 0, "sigemptyset");
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM}) check(sigaddset(&held_, signal) == 0, "sigaddset");
    check(sigprocmask(SIG_BLOCK, &held_, &before_) == 0, "sigprocmask");
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() { static_cast<void>(release()); }

  bool release() const { return sigprocmask(SIG_SETMASK, &before_, nullptr) == 0; }
  int next() const {
    int signal = 0;
    expect(sigwait(&held_, &signal) == 0, "the signals are valid");
    return signal;
  }

 private:
  sigset_t held_{};
  sigset_t before_{};
};

struct Worker {
  pid_t pid = 0;  // 0 while the slot is free
  int task = 0;
  Clock::time_point start;
};

// The child's exit code is the kind of its error, and `message` gets the text.
pid_t start(const HeldSignals& signals, Message& message, const std::function<void()>& work) {
  message.fill(0);
  const pid_t parent = getpid();
  const pid_t child = fork();
  check(child >= 0, "fork");
  if (child > 0) return child;
  try {
    check(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent, "prctl");
    check(signals.release(), "sigprocmask");
    work();
    _exit(0);
  } catch (...) {
    const Error error = current_error();
    std::string_view(error.what()).copy(message.data(), message.size() - 1);
    _exit(static_cast<int>(error.kind()));
  }
}

std::optional<Error> error_of(int status, const Message& message) {
  if (WIFSIGNALED(status))
    return Error(Failure::internal,
                 fmt::format("its process was ended by a signal ({}).", strsignal(WTERMSIG(status))));
  if (WEXITSTATUS(status) == 0) return std::nullopt;
  return Error(static_cast<Failure>(WEXITSTATUS(status)), message.data());
}

}  // namespace

void run_tasks(int tasks, int slots, const std::function<void(int task, int slot)>& body,
               const std::function<void(const TaskEnd&)>& ended) {
  const HeldSignals signals;
  SharedArray<Message> messages(slots);
  std::vector<Worker> workers(slots);
  bool stopping = false;
  for (int next = 0;;) {
    for (int slot = 0; slot < slots && next < tasks && !stopping; ++slot) {
      if (workers[slot].pid != 0) continue;
      workers[slot] = {start(signals, messages[slot], [&] { body(next, slot); }), next, Clock::now()};
      ++next;
    }
    if (std::ranges::count(workers, 0, &Worker::pid) == slots) break;

    const int signal = signals.next();
    stopping = stopping || signal != SIGCHLD;
    for (int slot = 0; slot < slots; ++slot) {
      Worker& worker = workers[slot];
      if (worker.pid == 0) continue;
      if (signal != SIGCHLD) check(kill(worker.pid, signal) == 0, "kill");
      int status = 0;
      const pid_t done = waitpid(worker.pid, &status, WNOHANG);
      check(done >= 0, "waitpid");
      if (done == 0) continue;
      worker.pid = 0;
      ended({worker.task, slot, std::chrono::duration<double>(Clock::now() - worker.start).count(),
             error_of(status, messages[slot])});
    }
  }
  if (stopping) fail(Failure::interrupted, "interrupted. Runs that had not begun were left out.");
}

}  // namespace dpdemo
