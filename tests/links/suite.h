#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <ostream>

#include "runtime/device.h"

namespace dpdemo {

// One kind of link between devices.
struct LinkWay {
  std::string name;
  std::function<std::unique_ptr<Device>(int rank)> open;
  std::function<void()> after_closing = [] {};
  bool under_mpi = false;
};

inline std::ostream& operator<<(std::ostream& out, const LinkWay& way) { return out << way.name; }

// What every link must do. Link dpdemo_link_suite, and write in namespace dpdemo:
//
//   INSTANTIATE_TEST_SUITE_P(Cpu, Links, testing::Values(way), testing::PrintToStringParamName());
//
// and the same for LinkFaults.
class Links : public testing::TestWithParam<LinkWay> {
 protected:
  using Body = std::function<void(Device& device, Link& host)>;

  void SetUp() override;
  // Runs `body` in a process for each rank, and returns the error that ended them, or "". A test calls it
  // once, because under MPI each of those processes runs the test from its start.
  static std::string on_ranks(int count, const Body& body, double timeout_seconds = 60);
};

class LinkFaults : public Links {};

}  // namespace dpdemo
