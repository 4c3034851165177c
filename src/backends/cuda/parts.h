#pragma once

#include <algorithm>
#include <vector>

#include "runtime/backend.h"

namespace dpdemo::cuda {

// Runs a batch in parts of at most `most`. prepare(part_of) makes the task for one part, and part_of(array)
// is that part of an array whose first axis is the batch.
template <class Prepare>
Task in_parts(int64_t batch, int64_t most, Prepare prepare) {
  std::vector<Task> parts;
  for (int64_t first = 0; first < batch; first += most) {
    parts.push_back(prepare([=](Array array) {
      array.data += array.bytes() / batch * first;
      array.shape[0] = std::min(most, batch - first);
      return array;
    }));
  }
  return [parts] {
    for (const Task& task : parts) task();
  };
}

}  // namespace dpdemo::cuda
