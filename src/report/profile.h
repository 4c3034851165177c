#pragma once

#include <algorithm>

#include "report/bench.h"

// Where a step's time goes. All figures are per step. Under emulation, every time is 0.
namespace dpdemo {

// One instruction, or all that have the same operator.
struct OperatorProfile {
  std::string name;
  std::string place;     // of one instruction: "layer1.0.conv1, backward"
  std::string operands;  // likewise: "f32[16,56,56,64] f32[64,3,3,64]"
  double calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
  // The roofline: an instruction needs its FLOPs at the matrix rate, or its bytes at the memory's bandwidth,
  // whichever takes longer. That time is in one of these.
  double compute_seconds = 0;
  double bandwidth_seconds = 0;

  double roofline_share() const { return (compute_seconds + bandwidth_seconds) / seconds; }
  const char* limit() const { return compute_seconds > bandwidth_seconds ? "compute" : "bandwidth"; }
};

struct DeviceProfile {
  DeviceCeilings ceilings;
  double step_seconds = 0;
  double convolution_seconds = 0;
  double link_seconds = 0;                    // waiting for it
  double input_seconds = 0;                   // likewise
  double gap_seconds = 0;                     // the rest, between operators
  std::vector<OperatorProfile> operators;     // the slowest first
  std::vector<OperatorProfile> instructions;  // likewise
};

struct Profile {
  bool timed = true;
  int64_t steps = 0;
  int64_t batch = 0;
  std::vector<DeviceProfile> devices;

  // The ceiling for the whole run: a step of nothing but the convolutions of the device that has the most.
  double convolution_seconds() const {
    return std::ranges::max(devices, {}, &DeviceProfile::convolution_seconds).convolution_seconds;
  }
  double convolution_share() const {
    return convolution_seconds() / std::ranges::max(devices, {}, &DeviceProfile::step_seconds).step_seconds;
  }
};

Document describe(const Profile& profile);

}  // namespace dpdemo
