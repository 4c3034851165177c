#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "data/dataset.h"

// Threads that end before the call returns. OpenMP's live on, and a process that has them cannot fork ranks.
namespace dpdemo {

// The cores that this thread may run on.
int usable_cores();

// Calls body(0) to body(count - 1) on up to `threads` threads, this one included. Throws what one throws.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& body);

// Reads `count` images from `first` on, end to end: for evaluation, which needs no Sampler.
void read_images(const Images& images, int64_t first, int64_t count, std::span<uint8_t> pixels, int threads);

}  // namespace dpdemo
