#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "plan/stream.h"

namespace dpdemo::cpu {

// Work that is done by the time it returns. A Task only queues it.
using Work = std::function<void()>;

// A CPU device's streams: a thread and a queue each, which behave as CUDA's streams do. All waiting is
// done asleep, because the threads share their cores with each other and with the host.
//
// The first exception on any stream stops them all, and every later wait throws it.
class Streams {
 public:
  // When a stream came to a certain point, once it has.
  using Mark = std::optional<std::chrono::steady_clock::time_point>;

  Streams();
  ~Streams();  // drops the work that has not started

  void push(Stream stream, Work work);
  std::shared_ptr<const Mark> mark(Stream stream);
  // Blocks the calling thread, which is the host's or another stream's, until the mark is reached.
  void wait(const Mark& mark);
  // Blocks until all the work pushed so far is done.
  void finish();

 private:
  // Only those who wait for a mark are woken by it. Anyone else would take the core from the stream that
  // reached it.
  struct Waiter {
    explicit Waiter(const Mark* awaited) : mark(awaited) {}
    const Mark* mark;
    std::condition_variable woken;
  };

  struct Queue {
    std::deque<Work> work;
    std::condition_variable filled;
    std::thread thread;
  };

  void serve(Queue& queue);
  void stop(const std::exception_ptr& reason);
  void close();

  std::mutex mutex_;  // guards the marks and all that follows
  std::list<Waiter> waiters_;
  std::exception_ptr stopped_;
  std::array<Queue, stream_count> queues_;
};

}  // namespace dpdemo::cpu
