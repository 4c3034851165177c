#pragma once

#include <functional>
#include <set>
#include <vector>

#include "runtime/device.h"

namespace dpdemo {

// Sends known numbers through a link, and throws Failure::device if any arrives wrong. A link that corrupts
// data, as broken peer access does, would otherwise train to nonsense without a word.
class LinkCheck {
 public:
  // For a device's link. It allocates `bytes` there, so make it before the device connects.
  LinkCheck(Device& device, int64_t bytes);
  // For a link over host memory.
  LinkCheck(Link& host, int64_t bytes);

  // All members call these together.
  void collectives(const Group& group);
  // The last of those alone. `launch` must call its argument, and may time it.
  void all_reduce(const Group& group, const std::function<void(const Task&)>& launch);
  // A message each way. The peer calls it too.
  void messages(int peer);

 private:
  Link& link() const { return device_ != nullptr ? device_->link() : *host_; }
  float* data() { return device_ != nullptr ? on_device_ : values_.data(); }
  float value(int rank, int64_t index) const;
  float sum(const Group& group, int64_t index) const;
  void fill(uint64_t round);
  void compare(const char* operation, const Group& group, int64_t begin, int64_t end,
               const std::function<float(int64_t)>& expected);

  Device* device_ = nullptr;
  Link* host_ = nullptr;
  float* on_device_ = nullptr;
  std::vector<float> values_;
  uint64_t round_ = 0;
};

// Connects the device, and checks its link and the host link: the collectives in every group that this rank
// is in, and messages with `peers`. All ranks call it together.
void connect_and_check(Device& device, Link& host, const std::vector<Group>& groups, std::set<int> peers);

}  // namespace dpdemo
