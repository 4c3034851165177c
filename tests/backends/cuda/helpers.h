#pragma once

#include <gmock/gmock.h>

#include <filesystem>

#include "backends/cuda/cuda_device.h"
#include "core/error.h"
#include "core/units.h"
#include "tests/emulation/emulation.h"

namespace dpdemo::cuda {

// A fresh emulated machine and an empty engine cache. Afterwards nothing may have leaked or been refused.
class EmulatedTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  std::filesystem::path cache;  // XDG_CACHE_HOME
};

void restart_time_limit();
void expect_clean_machine();

// Runs `body` in a process for each rank, on a machine with these settings. Their failures fail the test.
void on_ranks(int count, const emulation::Settings& settings, const std::function<void(Link& host)>& body);

// Matches a function that throws Error.
testing::Matcher<std::function<void()>> fails_with(Failure kind, const std::string& text);

Array floats_on(Device& device, const std::vector<float>& values, Shape shape = {});
void write_floats(Device& device, const Array& to, const std::vector<float>& values);
std::vector<float> read_floats(Device& device, const Array& from);

// sum += x, for arrays that keep their values.
Task prepare_accumulate(Device& device, const Array& x, const Array& sum);

// A 3x3 convolution over 8 channels of ones, so each output is 72.
struct SmallConv {
  explicit SmallConv(Device& device, int64_t workspace_bytes = MiB);

  Operands operands;
};

}  // namespace dpdemo::cuda
