#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace dpdemo::emulation {

// A kind of GPU that can be emulated.
struct CardModel {
  std::string_view key;
  std::string_view json;  // its file in devices/, which is also how the real cuDNN is told about it
  unsigned pcie_generation = 0;
  unsigned nvlinks = 0;

  std::string name() const;
  int figure(std::string_view field) const { return static_cast<int>(large_figure(field)); }
  int64_t large_figure(std::string_view field) const;
  int capability() const { return figure("deviceVer") / 10; }  // 86 for 8.6
};

const CardModel& card_model(const std::string& key);

}  // namespace dpdemo::emulation
