#pragma once

#include <algorithm>

#include "kernels/launch.cuh"

// How threads share a [rows, channels] matrix. A thread keeps to one column of 8 channels and walks down the
// rows, so its scales, biases and sums stay in registers. Threads that are neighbours in x read neighbouring
// bytes; y tells their rows apart.
namespace dpdemo::kernels {

template <class Width>
struct Column {
  int channels;  // of the matrix
  int number;
  int channel;  // the first of ours
  Width width;

  __device__ explicit Column(const Matrix& matrix)
      : channels(matrix.channels),
        number(static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x)),
        channel(number * pack_size),
        width(channels - channel) {}

  __device__ bool exists() const { return channel < channels; }
  __device__ int64_t at(int64_t row) const { return row * channels + channel; }
  __device__ int64_t mask_at(int64_t row) const {
    return row * ((channels + pack_size - 1) / pack_size) + number;
  }
  // Our part of row `row` of an f32[..., channels] tensor.
  __device__ Floats of(const float* per_channel, int row = 0) const {
    return load_floats(per_channel + at(row), width);
  }
};

// A grid with one row of blocks, each at most `widest` columns across.
inline Grid across_columns(const Matrix& matrix, unsigned widest) {
  const int64_t columns = divide_up(matrix.channels, pack_size);
  unsigned across = 1;
  while (across < columns && across < widest) across *= 2;
  return {dim3(static_cast<unsigned>(divide_up(columns, across))), dim3(across, block_size / across)};
}

// ---- Along one row ----
// The threads along x, at most a warp of them, combine their values, and each gets the result. All 32 threads
// of a warp must get here together, as they exchange registers.

template <class Combine>
__device__ float combine_along_x(float value, Combine combine) {
  constexpr unsigned whole_warp = 0xffffffff;
  for (auto apart = static_cast<int>(blockDim.x / 2); apart > 0; apart /= 2) {
    value = combine(value, __shfl_xor_sync(whole_warp, value, apart));
  }
  return value;
}

__device__ inline float sum_along_x(float value) {
  return combine_along_x(value, [](float a, float b) { return a + b; });
}
__device__ inline float largest_along_x(float value) {
  return combine_along_x(value, [](float a, float b) { return fmaxf(a, b); });
}

// ---- Maps: each output row comes from one input row ----

// A thread gets 16 rows to repay its set-up, or as few as 2 where the card would otherwise not be full.
inline Grid map_grid(const Queue& queue, const Matrix& matrix) {
  constexpr int64_t most_blocks_in_y = 65535;
  Grid grid = across_columns(matrix, 32);
  const int64_t passes = divide_up(matrix.rows, grid.threads.y);
  const int64_t to_fill_the_card = divide_up(12 * queue.multiprocessors, grid.blocks.x);
  const int64_t slabs = std::clamp(to_fill_the_card, divide_up(passes, 16), divide_up(passes, 2));
  grid.blocks.y = static_cast<unsigned>(std::min(slabs, most_blocks_in_y));
  return grid;
}

// Each block has a slab of consecutive rows, so the grid works from the first row to the last.
template <int Depth, class Fetch, class Use>
__device__ void map_rows(const Matrix& matrix, Fetch fetch, Use use) {
  const int64_t passes = (matrix.rows + blockDim.y - 1) / blockDim.y;
  const int64_t slab = (passes + gridDim.y - 1) / gridDim.y * blockDim.y;
  const int64_t first = blockIdx.y * slab;
  const int64_t end = first + slab < matrix.rows ? first + slab : matrix.rows;
  fetch_ahead<Depth, int64_t>(first + threadIdx.y, end, blockDim.y, fetch, use);
}

// ---- Sums over the rows ----
// Atomic additions would land in a different order each time, and so round differently. Instead, each row of
// blocks writes its partial sums to the workspace, and a second kernel adds those in a fixed order.
//
// A `Finish` says what becomes of the totals: Finish::sums is how many there are for each channel, and
// finish(channel, totals) is called once for every channel.

// How many partial sums of `floats` values each the workspace has room for. A single one needs no room.
inline int64_t room_for_parts(const Queue& queue, int64_t floats) {
  return std::max<int64_t>(1, queue.workspace_bytes / (floats * int64_t{sizeof(float)}));
}

// Narrow blocks, all resident at once, keep the partial sums few. A multiprocessor has the registers for 3
// blocks of a kernel that reads one tensor, and for 2 of one that reads two.
inline Grid sum_grid(const Queue& queue, const Matrix& matrix, int sums, int resident_blocks) {
  Grid grid = across_columns(matrix, 8);
  const int64_t worth_a_block = divide_up(matrix.rows, 8 * grid.threads.y);
  const int64_t resident = resident_blocks * queue.multiprocessors / grid.blocks.x;
  const int64_t parts = std::min({worth_a_block, resident, room_for_parts(queue, sums * matrix.channels)});
  grid.blocks.y = static_cast<unsigned>(std::max<int64_t>(1, parts));
  return grid;
}

// The grid works from the last row to the first. The kernel before it wrote the last rows last, and the map
// after it starts with the first ones, so both times some of the tensor is still in the L2 cache.
template <int Depth, class Fetch, class Use>
__device__ void sum_rows(const Matrix& matrix, Fetch fetch, Use use) {
  const int64_t last = matrix.rows - 1;
  fetch_ahead<Depth, int64_t>(
      blockIdx.y * blockDim.y + threadIdx.y, matrix.rows, gridDim.y * blockDim.y,
      [&](int64_t back) { return fetch(last - back); },
      [&](int64_t back, const auto& fetched) { use(last - back, fetched); });
}

// Adds up the sums of a block's threads. Every thread must call it, also one whose column does not exist.
// partials: [gridDim.y, Finish::sums, channels]
template <class Finish>
__device__ void sum_block(const Matrix& matrix, const Floats (&sums)[Finish::sums], float* partials,
                          const Finish& finish) {
  __shared__ float tile[Finish::sums][block_size * pack_size];  // [sum][blockDim.y, channels of the block]
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int sum = 0; sum < Finish::sums; ++sum) {
    for (int i = 0; i < pack_size; ++i) tile[sum][thread * pack_size + i] = sums[sum][i];
  }
  __syncthreads();

  const unsigned block_channels = blockDim.x * pack_size;
  const auto channel = static_cast<int>(blockIdx.x * block_channels + thread);
  if (thread >= block_channels || channel >= matrix.channels) return;
  float totals[Finish::sums] = {};
  for (unsigned y = 0; y < blockDim.y; ++y) {
    for (int sum = 0; sum < Finish::sums; ++sum) totals[sum] += tile[sum][y * block_channels + thread];
  }
  if (gridDim.y == 1) return finish(channel, totals);
  for (int sum = 0; sum < Finish::sums; ++sum) {
    partials[(int64_t{blockIdx.y} * Finish::sums + sum) * matrix.channels + channel] = totals[sum];
  }
}

inline constexpr int part_lanes = block_size / pack_size;

// A block takes 8 channels, and its 32 lanes share out the parts.
template <class Finish>
__global__ void sum_parts_kernel(const float* partials, int parts, int channels, Finish finish) {
  __shared__ float tile[Finish::sums][part_lanes][pack_size];
  const auto channel = static_cast<int>(blockIdx.x * pack_size + threadIdx.x);
  float totals[Finish::sums] = {};
  if (channel < channels) {
#pragma unroll 8
    for (auto part = static_cast<int>(threadIdx.y); part < parts; part += part_lanes) {
      for (int sum = 0; sum < Finish::sums; ++sum) {
        totals[sum] += partials[(int64_t{part} * Finish::sums + sum) * channels + channel];
      }
    }
  }
  for (int sum = 0; sum < Finish::sums; ++sum) tile[sum][threadIdx.y][threadIdx.x] = totals[sum];
  __syncthreads();

  if (threadIdx.y != 0 || channel >= channels) return;
  for (int lane = 1; lane < part_lanes; ++lane) {
    for (int sum = 0; sum < Finish::sums; ++sum) totals[sum] += tile[sum][lane][threadIdx.x];
  }
  finish(channel, totals);
}

// Launches kernel(partials, finish, arguments...), and then the second stage unless one row of blocks
// has done it all.
template <class Kernel, class Finish, class... Arguments>
cudaError_t launch_sum(Kernel kernel, const Queue& queue, const Grid& grid, int channels, Finish finish,
                       Arguments... arguments) {
  auto* partials = reinterpret_cast<float*>(queue.workspace);
  const cudaError_t status = launch(kernel, queue, grid, partials, finish, arguments...);
  if (status != cudaSuccess || grid.blocks.y == 1) return status;
  const Grid second{dim3(static_cast<unsigned>(divide_up(channels, pack_size))), dim3(pack_size, part_lanes)};
  return launch(sum_parts_kernel<Finish>, queue, second, partials, static_cast<int>(grid.blocks.y), channels,
                finish);
}

}  // namespace dpdemo::kernels
