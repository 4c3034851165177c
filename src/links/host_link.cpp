#include "links/host_link.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "core/half.h"
#include "links/world.h"

namespace dpdemo {
namespace {

void add_values(std::span<std::byte> sums, const std::byte* values, DType type) {
  if (type == DType::bf16) {
    auto* to = reinterpret_cast<uint16_t*>(sums.data());
    const auto* from = reinterpret_cast<const uint16_t*>(values);
    for (size_t i = 0; i < sums.size() / sizeof *to; ++i)
      to[i] = float_to_bf16(bf16_to_float(to[i]) + bf16_to_float(from[i]));
    return;
  }
  auto* to = reinterpret_cast<float*>(sums.data());
  const auto* from = reinterpret_cast<const float*>(values);
  for (size_t i = 0; i < sums.size() / sizeof(float); ++i) to[i] += from[i];
}

// Holds a message's chunks back until a wire of some speed would have carried them. It keeps to a timetable,
// or the time for copying and for waking up would add to the wire's.
class Throttle {
 public:
  explicit Throttle(double speed) : speed_(speed) {}

  void wait_for(size_t bytes) {
    if (speed_ == 0) return;
    // A longer delay was a wait for the other side, and a wire cannot make up for that.
    constexpr std::chrono::milliseconds most_made_up(5);
    const std::chrono::duration<double> seconds(static_cast<double>(bytes) / speed_);
    due_ = std::max(due_, Clock::now() - most_made_up) + std::chrono::ceil<Clock::duration>(seconds);
    std::this_thread::sleep_until(due_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  double speed_;
  Clock::time_point due_ = Clock::now();
};

}  // namespace

void HostLink::all_reduce(Summands data, int64_t count, const Group& group) {
  // Each total is computed by one member and copied to the rest, so all end with the very same bits.
  const std::span bytes(data.data, data.bytes(count));
  const int64_t part_bytes = data.bytes(divide_up(count, std::ssize(group)));
  go_round(bytes, part_bytes, group, data.type);
  go_round(bytes, part_bytes, group, std::nullopt);
}

void HostLink::reduce_scatter(Summands data, int64_t part_count, const Group& group) {
  go_round(std::span(data.data, data.bytes(part_count * std::ssize(group))), data.bytes(part_count), group,
           data.type);
}

void HostLink::all_gather(std::byte* data, int64_t part_bytes, const Group& group) {
  go_round({data, part_bytes * group.size()}, part_bytes, group, std::nullopt);
}

void HostLink::exchange(std::span<const std::byte> outgoing, std::span<std::byte> incoming, int peer) {
  pass_on(outgoing, peer, incoming, peer, std::nullopt);
}

void HostLink::go_round(std::span<std::byte> data, int64_t part_bytes, const Group& group,
                        std::optional<DType> added_as) {
  const int64_t members = std::ssize(group);
  const int64_t me = std::ranges::find(group, rank_) - group.begin();
  const auto wrap = [&](int64_t index) { return (index + 2 * members) % members; };

  // Gathering starts with my own part. Summing starts one before it, so that mine is the last to arrive.
  // After that, each turn passes on the part that arrived in the turn before.
  int64_t part = added_as ? me - 1 : me;
  for (int64_t turn = 0; turn < members - 1; ++turn, --part) {
    pass_on(piece(data, wrap(part), part_bytes), group[wrap(me + 1)], piece(data, wrap(part - 1), part_bytes),
            group[wrap(me - 1)], added_as);
  }
}

// Sends and receives a chunk at a time, in turns. If everyone sent a whole part first, all the queues
// would fill and no one would be left to empty them.
void HostLink::pass_on(std::span<const std::byte> outgoing, int to, std::span<std::byte> incoming, int from,
                       std::optional<DType> added_as) {
  const int64_t size = transport_.chunk_bytes();
  const int64_t chunks = divide_up(std::max(std::ssize(outgoing), std::ssize(incoming)), size);
  Throttle throttle(speed_);
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const std::span out = piece(outgoing, chunk, size);
    const std::span in = piece(incoming, chunk, size);
    throttle.wait_for(out.size());
    transport_.exchange({rank_, to, out, from, std::ssize(in)}, [&](const std::byte* arrived) {
      if (added_as) {
        add_values(in, arrived, *added_as);
      } else {
        std::memcpy(in.data(), arrived, in.size());
      }
    });
  }
}

std::vector<std::string> run_forked(const Launch& launch, const LinkedBody& body) {
  Channels channels(launch.ranks);  // made before the fork, so that all ranks have the same memory
  const auto linked = [&](const Rank& rank) {
    HostLink host(channels, rank.index(), launch.link_speed);
    return body(rank, host);
  };
  return run_ranks(launch.ranks, linked, launch.timeout_seconds);
}

}  // namespace dpdemo
