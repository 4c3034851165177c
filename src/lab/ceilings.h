#pragma once

#include <cstdio>
#include <vector>

#include "lab/hardware.h"
#include "report/bench.h"

// Measures the most that hardware can do. Like run_job, these start a process for each device.
namespace dpdemo {

enum class Effort {
  quick,  // about a second
  full
};

// By rank, with the matrix rate in each of `precisions`. The devices all work at once, as they do in
// training, since they may share memory bandwidth, the bus or a power limit.
std::vector<DeviceCeilings> measure_devices(const Hardware& hardware,
                                            const std::vector<Precision>& precisions, Effort effort);

// All-reduce between all of the devices, which must be two or more. The first size is 1 KiB, whose time is
// the link's latency, and the last has its best bandwidth.
LinkCeilings measure_link(const Hardware& hardware, Effort effort);

enum class Benchmark { device, link };

// Measures the configuration's devices in its precision, or else in all that they have. A link has two
// devices unless the configuration counts them.
BenchResult bench(RunConfig config, Benchmark subject, std::FILE* out);

}  // namespace dpdemo
