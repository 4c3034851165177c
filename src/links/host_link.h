#pragma once

#include <optional>
#include <span>

#include "links/channels.h"
#include "links/transport.h"
#include "runtime/link.h"

namespace dpdemo {

// Collectives as a ring over host memory: the algorithm that NCCL runs between GPUs, in a page of code.
//
// The data is cut into one part per member, and every member passes parts to its right-hand neighbour.
// In a reduce-scatter each part goes once round the ring, and grows into the total on its way. In an
// all-gather the finished parts go round once more. An all-reduce is one after the other. With n members
// each sends 2 (n - 1) / n times the data, so its time hardly grows as members are added.
class HostLink final : public Link {
 public:
  // A speed in bytes per second, if not 0, slows down what this rank sends, to imitate a poorer link.
  HostLink(Transport& transport, int rank, double speed = 0)
      : transport_(transport), rank_(rank), speed_(speed) {}

  int rank() const override { return rank_; }
  int size() const override { return transport_.ranks(); }

  void all_reduce(Summands data, int64_t count, const Group& group) override;
  void reduce_scatter(Summands data, int64_t part_count, const Group& group) override;
  void all_gather(std::byte* data, int64_t part_bytes, const Group& group) override;
  void exchange(std::span<const std::byte> outgoing, std::span<std::byte> incoming, int peer) override;

 private:
  // What arrives is added to what is there, or with no type replaces it.
  void go_round(std::span<std::byte> data, int64_t part_bytes, const Group& group,
                std::optional<DType> added_as);
  void pass_on(std::span<const std::byte> outgoing, int to, std::span<std::byte> incoming, int from,
               std::optional<DType> added_as);

  Transport& transport_;
  int rank_;
  double speed_;
};

}  // namespace dpdemo
