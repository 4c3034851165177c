#pragma once

#include "kernels/launch.cuh"

// From a thread's number to its place in a tensor.
namespace dpdemo::kernels {

// A GPU has no instruction for integer division, and pooling would spend a third of their time on it.
// So the host works out 2^64 / value, and a thread multiplies by that. Exact while n * value < 2^63.
struct Divisor {
  int value;
  uint64_t reciprocal;

  explicit Divisor(int64_t divisor) : value(static_cast<int>(divisor)), reciprocal(UINT64_MAX / divisor) {}

  __device__ friend int64_t operator/(int64_t n, const Divisor& divisor) {
    return static_cast<int64_t>(static_cast<__uint128_t>(static_cast<uint64_t>(n) + 1) * divisor.reciprocal >>
                                64);
  }
};

// The [images, height, width, channels] tensor that a kernel writes, with a thread for each pack.
struct Written {
  Divisor height;
  Divisor width;
  Divisor packs;  // of a pixel
  int channels;

  Written(const Pooling& p, int rows, int columns)
      : height(rows), width(columns), packs(divide_up(p.channels, pack_size)), channels(p.channels) {}

  Grid grid(int64_t images) const {
    return one_thread_each(images * height.value * width.value * packs.value);
  }
};

// A thread's place in that tensor.
struct Place {
  int64_t image;
  int row;
  int column;
  int channel;
  int channels;

  __device__ explicit Place(const Written& tensor) : channels(tensor.channels) {
    const int64_t pixel = thread_number() / tensor.packs;
    const int64_t line = pixel / tensor.width;
    image = line / tensor.height;
    row = static_cast<int>(line - image * tensor.height.value);
    column = static_cast<int>(pixel - line * tensor.width.value);
    channel = static_cast<int>(thread_number() - pixel * tensor.packs.value) * pack_size;
  }

  // Where our image and channels lie at another pixel, in a tensor of any height and width.
  __device__ int64_t at(int height, int width, int at_row, int at_column) const {
    return ((image * height + at_row) * width + at_column) * channels + channel;
  }
};

}  // namespace dpdemo::kernels
