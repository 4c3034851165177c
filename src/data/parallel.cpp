#include "data/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

namespace dpdemo {

int usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& body) {
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    try {
      for (int64_t i = next++; i < count; i = next++) body(i);
    } catch (...) {
      next = count;  // stops the others
      throw;
    }
  };
  std::vector<std::future<void>> helpers;  // each joins its thread when it is destroyed
  for (int i = 1; i < std::min<int64_t>(threads, count); ++i)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

void read_images(const Images& images, int64_t first, int64_t count, std::span<uint8_t> pixels, int threads) {
  parallel_for(count, images.reads_quickly() ? 1 : threads, [&](int64_t i) {
    const size_t bytes = pixels.size() / count;
    images.read(first + i, pixels.subspan(i * bytes, bytes));
  });
}

}  // namespace dpdemo
