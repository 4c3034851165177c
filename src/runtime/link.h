#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "plan/stream.h"

namespace dpdemo {

// Moves data between ranks. Every member of a group makes the same calls in the same order, and gets
// the same bits. All collectives work in place.
//
// A link over host memory returns when the work is done. A device's link (Device::link) takes device
// addresses, and only puts the work on the device's link stream.
class Link {
 public:
  virtual ~Link() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Everyone ends with the sum of everyone's `count` values.
  virtual void all_reduce(float* data, int64_t count, const Group& group) = 0;
  // `data` has one part per member. Member i ends with the sum of everyone's part i; its other parts
  // may then hold partial sums.
  virtual void reduce_scatter(float* data, int64_t part_count, const Group& group) = 0;
  // `data` has one part per member. Member i brings part i, and everyone ends with all parts.
  virtual void all_gather(std::byte* data, int64_t part_bytes, const Group& group) = 0;

  // A send may not finish until the peer receives. Messages between two ranks match in order.
  virtual void send(const std::byte* data, int64_t bytes, int peer) = 0;
  virtual void receive(std::byte* data, int64_t bytes, int peer) = 0;

  Group everyone() const {
    Group group;
    for (int member = 0; member < size(); ++member) group.push_back(member);
    return group;
  }

  // For a link over host memory: every rank brings a plain value, and gets all of them by rank.
  template <class T>
  std::vector<T> collect(const T& own) {
    std::vector<T> all(size(), own);
    all_gather(reinterpret_cast<std::byte*>(all.data()), sizeof(T), everyone());
    return all;
  }
  // Returns when all ranks have called it.
  void barrier() { collect(std::byte{}); }
};

}  // namespace dpdemo
