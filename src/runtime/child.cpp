#include "runtime/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <thread>
#include <vector>

namespace dpdemo {
namespace {

void check_call(bool succeeded, const char* call) {
  if (!succeeded) fail(Failure::internal, "cannot run a process: {} failed: {}", call, std::strerror(errno));
}

// Output that cannot be written has been reported by whoever printed it.
void flush_output() { static_cast<void>(std::fflush(nullptr)); }

// Closes the pipe, and returns whether the whole answer went out.
bool answer_on(int& pipe, int status, const std::string& text) {
  if (pipe < 0) return false;
  flush_output();
  const std::string message = static_cast<char>(status) + text;
  size_t done = 0;
  while (done < message.size()) {
    const ssize_t count = write(pipe, message.data() + done, message.size() - done);
    if (count <= 0) break;
    done += count;
  }
  close(std::exchange(pipe, -1));
  return done == message.size();
}

// The whole life of a child. It never returns, since the rest of the stack is the parent's.
[[noreturn]] void be_child(const std::function<std::string(const Child::Report&)>& work, int pipe,
                           pid_t parent) noexcept {
  const auto report = [&](const Error& error) {
    answer_on(pipe, static_cast<int>(error.kind()), error.what());
  };
  try {
    check_call(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent, "prctl");
    if (answer_on(pipe, 0, work(report))) _exit(0);
  } catch (...) {
    report(current_error());
  }
  _exit(static_cast<int>(Failure::internal));
}

}  // namespace

Child::Child(const std::function<std::string(const Report&)>& work) {
  check_call(std::signal(SIGCHLD, SIG_DFL) != SIG_ERR,
             "signal");  // if ignored, no one could wait for a child
  flush_output();        // or the child would print it again
  std::array<int, 2> ends{};
  check_call(pipe(ends.data()) == 0, "pipe");
  const pid_t parent = getpid();
  pid_ = fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0 ? fork() : -1;
  if (pid_ == 0) be_child(work, ends[1], parent);
  close(ends[1]);
  pipe_ = ends[0];
  if (pid_ < 0) close(pipe_);
  check_call(pid_ > 0, "fork");
}

// A process that is stuck inside a driver cannot die until the call returns. We do not wait for that.
Child::~Child() {
  if (running()) {
    kill(pid_, SIGKILL);
    for (int turn = 0; turn < 5000 && waitpid(pid_, nullptr, WNOHANG) == 0; ++turn)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  close(pipe_);
}

void Child::listen(std::span<const std::unique_ptr<Child>> children) {
  std::vector<pollfd> pipes;
  auto patience = static_cast<int>(tick.count());
  for (const std::unique_ptr<Child>& child : children) {
    if (!child || !child->running()) continue;
    if (child->answered_) {
      patience = 1;  // it is about to end
    } else {
      pipes.push_back({child->pipe_, POLLIN, 0});
    }
  }
  check_call(poll(pipes.data(), pipes.size(), patience) >= 0 || errno == EINTR, "poll");
  for (const std::unique_ptr<Child>& child : children) {
    if (child) child->read_reply();
  }
}

void Child::read_reply() {
  std::array<char, 4096> block{};
  while (!answered_) {
    const ssize_t count = read(pipe_, block.data(), block.size());
    if (count < 0 && errno == EAGAIN) return;
    check_call(count >= 0, "read");
    reply_.append(block.data(), count);
    answered_ = count == 0;
  }
}

void Child::check() {
  if (!running() || !answered_) return;
  if (!reply_.empty() && reply_[0] != 0)
    throw Error(static_cast<Failure>(static_cast<unsigned char>(reply_[0])), result());

  int status = 0;
  const pid_t ended = waitpid(pid_, &status, WNOHANG);
  check_call(ended >= 0, "waitpid");
  if (ended == 0) return;
  pid_ = 0;
  if (WIFSIGNALED(status)) {
    const int signal = WTERMSIG(status);
    fail(Failure::device, "the process was ended by signal {} ({}){}", signal, strsignal(signal),
         signal == SIGKILL ? ". If the machine ran out of RAM, lower --batch or set --memory." : "");
  }
  if (WEXITSTATUS(status) != 0 || reply_.empty())
    fail(Failure::device, "the process exited with status {} and no message", WEXITSTATUS(status));
}

void Child::send_signal(int signal) const { check_call(!running() || kill(pid_, signal) == 0, "kill"); }

}  // namespace dpdemo
