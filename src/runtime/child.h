#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "core/error.h"

namespace dpdemo {

// A forked process that does one piece of work and answers once, with a text or an error. It dies with its
// parent, or when this object does. The parent must have started no threads.
class Child {
 public:
  // Sends an error to the parent at once. Only the first answer counts.
  using Report = std::function<void(const Error&)>;

  explicit Child(const std::function<std::string(const Report&)>& work);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // Waits until one of them has written something, or for a tick at most. Then takes what they have written.
  static void listen(std::span<const std::unique_ptr<Child>> children);
  static constexpr std::chrono::milliseconds tick{50};

  // Throws the child's error, or Failure::device if it has ended in any other way than with a result.
  void check();
  bool running() const { return pid_ > 0; }
  // Its pipe has closed with nothing said, so it is dying or dead.
  bool vanished() const { return running() && answered_ && reply_.empty(); }
  std::string result() const { return reply_.substr(1); }

  void send_signal(int signal) const;

 private:
  void read_reply();

  pid_t pid_ = 0;
  int pipe_ = -1;
  bool answered_ = false;
  std::string reply_;  // a byte that is 0 or a Failure, and then the result or the error
};

}  // namespace dpdemo
