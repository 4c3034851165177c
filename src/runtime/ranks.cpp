#include "runtime/ranks.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <deque>
#include <thread>

#include "runtime/stall_watch.h"
#include "runtime/stop_signals.h"

namespace dpdemo {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds tick = 50ms;  // between two beats, and between two looks at them

void check(bool succeeded, const char* call) {
  if (!succeeded) fail(Failure::internal, "cannot run the ranks: {} failed: {}", call, std::strerror(errno));
}

// A rank answers once, on a pipe: a byte that is 0 or a Failure, and then its result or its error.
class Reply {
 public:
  explicit Reply(int pipe) : pipe_(pipe) {}

  // Returns whether it all went out.
  bool send(int status, const std::string& text) {
    if (pipe_ < 0) return false;
    const bool flushed = std::fflush(nullptr) == 0;
    const std::string message = static_cast<char>(status) + text;
    size_t done = 0;
    while (done < message.size()) {
      const ssize_t count = write(pipe_, message.data() + done, message.size() - done);
      if (count <= 0) break;
      done += count;
    }
    close(std::exchange(pipe_, -1));
    return flushed && done == message.size();
  }

 private:
  int pipe_;
};

void start_beating(Pulse& pulse) {
  std::thread([&pulse] {
    while (true) {
      ++pulse.beats;
      std::this_thread::sleep_for(tick);
    }
  }).detach();
}

// The whole life of a child. It never returns, since the rest of the stack is the launcher's.
[[noreturn]] void be_rank(int index, const RankBody& body, int pipe, pid_t launcher) noexcept {
  Reply reply(pipe);
  const auto report = [&](const Error& error) { reply.send(static_cast<int>(error.kind()), error.what()); };
  try {
    check(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == launcher, "prctl");
    if (reply.send(0, body(Rank(index, report)))) _exit(0);
  } catch (...) {
    report(current_error());
  }
  _exit(static_cast<int>(Failure::internal));
}

// The launcher's hold on one rank.
class Child {
 public:
  Child(int index, const RankBody& body, Pulse& pulse) : pulse_(pulse) {
    std::array<int, 2> ends{};
    check(std::fflush(nullptr) == 0, "fflush");  // or the child would print our buffered text again
    check(pipe(ends.data()) == 0, "pipe");
    const pid_t launcher = getpid();
    pid_ = fork();
    if (pid_ == 0) {
      own_pulse = &pulse;
      be_rank(index, body, ends[1], launcher);
    }
    close(ends[1]);
    pipe_ = ends[0];
    if (pid_ < 0) close(pipe_);
    check(pid_ > 0, "fork");
  }

  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  // A process that is stuck inside a driver cannot die until the call returns. We do not wait for that.
  ~Child() {
    if (running()) {
      kill(pid_, SIGKILL);
      for (int turn = 0; turn < 5000 && waitpid(pid_, nullptr, WNOHANG) == 0; ++turn)
        std::this_thread::sleep_for(1ms);
    }
    close(pipe_);
  }

  bool running() const { return pid_ > 0; }
  bool must_abort() const { return running() && pulse_.must_abort; }
  int pipe_end() const { return running() && !answered_ ? pipe_ : -1; }
  bool exiting() const { return running() && answered_; }
  std::string text() const { return reply_.substr(1); }

  Vitals vitals() const {
    Vitals vitals = read_vitals(pulse_);
    vitals.finished = !running();
    return vitals;
  }

  // Takes what the rank has written. At the end of the pipe, throws if that is an error.
  void listen(const std::string& who) {
    std::array<char, 4096> block{};
    const ssize_t count = read(pipe_, block.data(), block.size());
    check(count >= 0, "read");
    reply_.append(block.data(), count);
    answered_ = count == 0;
    if (answered_ && !reply_.empty() && reply_[0] != 0)
      fail(static_cast<Failure>(static_cast<unsigned char>(reply_[0])), "{}{}", who, text());
  }

  // Throws if the process has ended in any way but with a result.
  void reap(const std::string& who) {
    int status = 0;
    const pid_t ended = waitpid(pid_, &status, WNOHANG);
    check(ended >= 0, "waitpid");
    if (ended == 0) return;
    pid_ = 0;
    if (WIFSIGNALED(status)) {
      const int signal = WTERMSIG(status);
      fail(Failure::device, "{}the process was ended by signal {} ({}){}", who, signal, strsignal(signal),
           signal == SIGKILL ? ". If the machine ran out of RAM, lower --batch or set --memory." : "");
    }
    if (WEXITSTATUS(status) != 0 || reply_.empty())
      fail(Failure::device, "{}the process exited with status {} and no message", who, WEXITSTATUS(status));
  }

  // Its pipe closed with nothing said, so it is dying or dead.
  bool vanished() const { return exiting() && reply_.empty(); }

 private:
  Pulse& pulse_;
  pid_t pid_ = 0;
  int pipe_ = -1;
  bool answered_ = false;
  std::string reply_;
};

void watch(std::deque<Child>& children, const StopSignals& signals, double timeout_seconds) {
  std::vector<std::string> names;
  names.reserve(children.size());
  for (size_t index = 0; index < children.size(); ++index) names.push_back(fmt::format("device {}", index));
  const auto who = [&](size_t index) { return children.size() > 1 ? names[index] + ": " : ""; };
  StallWatch stalls(names, timeout_seconds);
  WatchClock clock;

  while (std::ranges::any_of(children, &Child::running)) {
    std::vector<pollfd> pipes;
    pipes.reserve(children.size());
    for (const Child& child : children) pipes.push_back({child.pipe_end(), POLLIN, 0});
    const auto patience = std::ranges::any_of(children, &Child::exiting) ? 1ms : tick;
    check(poll(pipes.data(), pipes.size(), static_cast<int>(patience.count())) >= 0 || errno == EINTR,
          "poll");
    signals.fail_if_urgent();

    std::vector<Vitals> vitals;
    for (size_t index = 0; index < children.size(); ++index) {
      Child& child = children[index];
      // Once a rank has vanished, what the others have to say is only the echo of that.
      if (pipes[index].revents != 0 && std::ranges::none_of(children, &Child::vanished))
        child.listen(who(index));
      if (child.exiting()) child.reap(who(index));
      vitals.push_back(child.vitals());
    }
    if (timeout_seconds > 0) stalls.look(vitals, clock.seconds_since_last_turn());
  }
}

}  // namespace

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Failure::memory, "the host is out of memory"};
  } catch (const std::exception& error) {
    return {Failure::internal, error.what()};
  }
}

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
  const RankBody watched_body = [&](const Rank& rank) {
    if (timeout_seconds > 0) start_beating(*own_pulse);
    return body(rank);
  };
  std::deque<Child> children;
  for (int index = 0; index < count; ++index) children.emplace_back(index, watched_body, pulses[index]);

  try {
    watch(children, signals, timeout_seconds);
  } catch (...) {
    // Ranks that use NCCL get two seconds to abort it. Then the children's destructors kill whoever is left.
    for (Pulse& pulse : pulses) pulse.abandoned = true;
    for (int turn = 0; turn < 2000 && std::ranges::any_of(children, &Child::must_abort); ++turn)
      std::this_thread::sleep_for(1ms);
    throw;
  }

  std::vector<std::string> replies;
  replies.reserve(count);
  for (const Child& child : children) replies.push_back(child.text());
  return replies;
}

}  // namespace dpdemo
