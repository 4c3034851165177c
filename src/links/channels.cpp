#include "links/channels.h"

#include <cerrno>
#include <cstring>
#include <ctime>

#include "core/pulse.h"

namespace dpdemo {
namespace {

void check(bool succeeded, const char* call) {
  if (!succeeded)
    fail(Failure::device, "the shared-memory link failed in {}: {}", call, std::strerror(errno));
}

timespec in_a_tenth_of_a_second() {
  timespec now{};
  check(clock_gettime(CLOCK_REALTIME, &now) == 0, "clock_gettime");
  const int64_t nanoseconds = now.tv_nsec + 100'000'000;
  return {now.tv_sec + nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
}

// Waiting sleeps rather than spins: on a CPU device, the backward pass needs the same core.
void acquire(sem_t& semaphore) {
  const Waiting waiting;
  while (true) {
    const timespec until = in_a_tenth_of_a_second();
    if (sem_timedwait(&semaphore, &until) == 0) return;
    check(errno == ETIMEDOUT || errno == EINTR, "sem_timedwait");
    fail_if_abandoned();
  }
}

void release(sem_t& semaphore) { check(sem_post(&semaphore) == 0, "sem_post"); }

}  // namespace

Channels::Channels(int ranks) : ranks_(ranks), queues_(static_cast<size_t>(ranks) * ranks) {
  for (Queue& each : queues_) {
    each.written = each.taken = 0;
    check(sem_init(&each.free_slots, 1, depth) == 0 && sem_init(&each.full_slots, 1, 0) == 0, "sem_init");
  }
}

void Channels::exchange(const Swap& swap, const Use& use) {
  if (!swap.outgoing.empty()) {
    Queue& out = queue(swap.rank, swap.to);
    acquire(out.free_slots);
    const int64_t slot = out.written++ % depth;
    out.sizes[slot] = std::ssize(swap.outgoing);
    std::memcpy(out.slots[slot].data(), swap.outgoing.data(), swap.outgoing.size());
    release(out.full_slots);
  }
  if (swap.incoming_bytes > 0) {
    Queue& in = queue(swap.from, swap.rank);
    acquire(in.full_slots);
    const int64_t slot = in.taken++ % depth;
    check_size(swap, in.sizes[slot]);
    use(in.slots[slot].data());
    release(in.free_slots);
  }
}

}  // namespace dpdemo
