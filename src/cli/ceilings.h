#pragma once

#include <vector>

#include "cli/setup.h"
#include "report/ceilings.h"

// Measures the most that a setup's hardware can do. Like run_job, these start a process for each device.
namespace dpdemo {

enum class Effort {
  quick,  // about a second
  full
};

// By rank, with the matrix rate in each of `precisions`. The devices all work at once, as they do in
// training, since they may share memory bandwidth, the bus or a power limit.
std::vector<DeviceCeilings> measure_devices(const Setup& setup, const std::vector<Precision>& precisions,
                                            Effort effort);

// All-reduce between all of the setup's devices, which must be two or more. The first size is 1 KiB, whose
// time is the link's latency, and the last has its best bandwidth.
LinkCeilings measure_link(const Setup& setup, Effort effort);

}  // namespace dpdemo
