#pragma once

#include <atomic>
#include <cstdint>

#include "core/error.h"

// A rank's signs of life. They let a watcher outside the rank tell slow from stuck, and the rank that is
// stuck from those that wait for it (runtime/stall_watch.h).
namespace dpdemo {

struct Pulse {
  // Written by the rank.
  std::atomic<uint64_t> beats = 0;       // by a thread that does nothing else, so only a frozen process stops
  std::atomic<uint64_t> progress = 0;    // pieces of work done
  std::atomic<int> working = 1;          // threads that have work and wait for no one; at first, the main one
  std::atomic<bool> must_abort = false;  // its link wants a moment to shut down before the rank is killed
  // Written by the watcher.
  std::atomic<bool> abandoned = false;  // the run has failed, so waiting for other ranks is in vain
};

// This process's. Outside a rank it is one that nobody reads.
inline Pulse unwatched_pulse;
inline Pulse* own_pulse = &unwatched_pulse;

// Work that may take longer than --timeout calls this between its pieces, from any thread. A device's
// operators and copies and a link's messages do so already.
inline void note_progress() { ++own_pulse->progress; }

// Every loop that waits for another rank calls this.
inline void fail_if_abandoned() {
  if (own_pulse->abandoned) fail(Failure::device, "another rank has failed");
}

// For as long as a working thread waits for a device or for another rank.
class Waiting {
 public:
  Waiting() { --own_pulse->working; }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() {
    note_progress();
    ++own_pulse->working;
  }
};

// For as long as a thread other than the main one does a piece of a stream's work.
class Working {
 public:
  Working() {
    note_progress();
    ++own_pulse->working;
  }
  Working(const Working&) = delete;
  Working& operator=(const Working&) = delete;
  ~Working() {
    note_progress();
    --own_pulse->working;
  }
};

}  // namespace dpdemo
