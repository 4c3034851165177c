#pragma once

#include <cstdio>

#include "lab/setup.h"

// Short runs on one device, to measure its speed.
namespace dpdemo {

// Sets a finished run's speed against that of its first device alone, with the same total batch. In a
// cluster one process calls it, and measures its own device.
Speedup measure_speedup(const Setup& setup, const JobResult& run, std::FILE* out);

// Resolves --shares auto: parts of the batch in proportion to the devices' speeds, as far as their memory
// allows. A run measures the speeds. A study estimates those of listed cards, and takes the nominal ones of
// other devices. Any other setup is returned as it is.
Setup with_shares(const Setup& setup, std::FILE* out);

}  // namespace dpdemo
