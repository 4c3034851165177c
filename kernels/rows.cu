// Layer norm and softmax. The threads along x, at most a warp of them, share a row. They read it once for
// each thing that they must know of it, and once more to write the result; all but the first pass find it in
// a cache.
#include <bit>

#include "kernels/columns.cuh"

namespace dpdemo::kernels {

// A thread gets at least two packs, to repay the shuffles.
inline Grid row_grid(const Matrix& matrix) {
  const auto lanes =
      std::bit_floor(static_cast<unsigned>(std::clamp(matrix.channels / (2 * pack_size), 1, 32)));
  const unsigned rows = block_size / lanes;
  return {dim3(static_cast<unsigned>(divide_up(matrix.rows, rows))), dim3(lanes, rows)};
}

// A thread's share of its row. Threads past the last row have no channels, but they stay, because their
// warp's shuffles need them.
template <class Width>
struct RowShare {
  int64_t row;
  int channels;

  __device__ explicit RowShare(const Matrix& matrix)
      : row(int64_t{blockIdx.x} * blockDim.y + threadIdx.y),
        channels(row < matrix.rows ? matrix.channels : 0) {}

  // Calls use(where the pack lies in the matrix, its first channel, its width).
  template <class Use>
  __device__ void for_each_pack(Use use) const {
#pragma unroll 1
    for (unsigned channel = threadIdx.x * pack_size; channel < static_cast<unsigned>(channels);
         channel += blockDim.x * pack_size) {
      use(row * channels + channel, channel, Width(channels - channel));
    }
  }

  // The whole row's sum of term(x).
  template <class T, class Term>
  __device__ float sum(const T* x, Term term) const {
    float total = 0;
    for_each_pack([&](int64_t at, unsigned /*channel*/, Width width) {
      const Floats values = load_floats(x + at, width);
      float of_pack = 0;
      for (int i = 0; i < pack_size; ++i) of_pack += i < width.count ? term(values[i]) : 0;
      total += of_pack;
    });
    return sum_along_x(total);
  }
};

// ---- Layer norm ----

// x, y: [rows, channels]; gamma, beta: [channels]; moments: [rows], each a mean and 1 / deviation
template <class T, class Width>
__global__ void layer_norm_kernel(Matrix matrix, const T* x, const float* gamma, const float* beta, T* y,
                                  float2* moments, float epsilon) {
  const RowShare<Width> share(matrix);
  const auto count = static_cast<float>(matrix.channels);
  const float mean = share.sum(x, [](float value) { return value; }) / count;
  const float variance = share.sum(x, [&](float value) { return (value - mean) * (value - mean); }) / count;
  const float inverse_deviation = 1 / sqrtf(variance + epsilon);
  if (moments != nullptr && threadIdx.x == 0 && share.row < matrix.rows)
    moments[share.row] = {mean, inverse_deviation};

  share.for_each_pack([&](int64_t at, unsigned channel, Width width) {
    Floats values = load_floats(x + at, width);
    const Floats scale = load_floats(gamma + channel, width);
    const Floats shift = load_floats(beta + channel, width);
    for (int i = 0; i < pack_size; ++i)
      values[i] = (values[i] - mean) * inverse_deviation * scale[i] + shift[i];
    store(y + at, values, width);
  });
}

cudaError_t layer_norm(const Queue& queue, Matrix matrix, Data x, const float* gamma, const float* beta,
                       Data y, Data moments, float epsilon) {
  return with_type_and_width(matrix.type, matrix.channels, [&]<class T, class Width>() {
    return launch(layer_norm_kernel<T, Width>, queue, row_grid(matrix), matrix, x, gamma, beta, y, moments,
                  epsilon);
  });
}

__device__ inline Floats normalized(Floats x, float2 moments) {
  for (int i = 0; i < pack_size; ++i) x[i] = (x[i] - moments.x) * moments.y;
  return x;
}

struct FinishLayerNormSums {
  static constexpr int sums = 2;
  float* dgamma;  // [channels]
  float* dbeta;   // [channels]

  __device__ void operator()(int channel, const float (&totals)[sums]) const {
    dgamma[channel] = totals[0];
    dbeta[channel] = totals[1];
  }
};

// These sums go down the columns, so the threads are laid out as columns.cuh says.
template <class T, class Width>
__global__ void layer_norm_sums_kernel(float* partials, FinishLayerNormSums finish, Matrix matrix,
                                       const T* dy, const T* x, const float2* moments) {
  struct Row {
    Pack<T> dy;
    Pack<T> x;
    float2 moments;
  };
  const Column<Width> column(matrix);
  Floats sums[2] = {};
  if (column.exists()) {
    sum_rows<fetch_depth<T, Width>>(
        matrix,
        [&](int64_t row) {
          return Row{load(dy + column.at(row), column.width), load(x + column.at(row), column.width),
                     moments[row]};
        },
        [&](int64_t /*row*/, const Row& in) {
          const Floats gradient = widen(in.dy);
          const Floats xhat = normalized(widen(in.x), in.moments);
          for (int i = 0; i < pack_size; ++i) {
            sums[0][i] += gradient[i] * xhat[i];
            sums[1][i] += gradient[i];
          }
        });
  }
  sum_block(matrix, sums, partials, finish);
}

template <class T, class Width>
__global__ void layer_norm_grad_kernel(Matrix matrix, const T* dy, const T* x, const float2* moments,
                                       const float* gamma, T* dx) {
  const RowShare<Width> share(matrix);
  const float2 ours = share.row < matrix.rows ? moments[share.row] : float2{};
  // Calls use(where the pack lies, g = dy * gamma, xhat, width). Beyond the width, g is 0.
  const auto for_each_pack = [&](auto use) {
    share.for_each_pack([&](int64_t at, unsigned channel, Width width) {
      Floats g = load_floats(dy + at, width);
      const Floats xhat = normalized(load_floats(x + at, width), ours);
      const Floats scale = load_floats(gamma + channel, width);
      for (int i = 0; i < pack_size; ++i) g[i] *= scale[i];
      use(at, g, xhat, width);
    });
  };

  float sum_g = 0;
  float sum_g_xhat = 0;
  for_each_pack([&](int64_t /*at*/, const Floats& g, const Floats& xhat, Width /*width*/) {
    for (int i = 0; i < pack_size; ++i) {
      sum_g += g[i];
      sum_g_xhat += g[i] * xhat[i];
    }
  });
  const float mean_g = sum_along_x(sum_g) / static_cast<float>(matrix.channels);
  const float mean_g_xhat = sum_along_x(sum_g_xhat) / static_cast<float>(matrix.channels);
  for_each_pack([&](int64_t at, Floats g, const Floats& xhat, Width width) {
    for (int i = 0; i < pack_size; ++i) g[i] = (g[i] - mean_g - xhat[i] * mean_g_xhat) * ours.y;
    store(dx + at, g, width);
  });
}

// The sums come first, as dx may overwrite dy.
cudaError_t layer_norm_grad(const Queue& queue, Matrix matrix, Data dy, Data x, Data moments,
                            const float* gamma, Data dx, float* dgamma, float* dbeta) {
  const FinishLayerNormSums finish{dgamma, dbeta};
  return with_type_and_width(matrix.type, matrix.channels, [&]<class T, class Width>() {
    const cudaError_t status = launch_sum(layer_norm_sums_kernel<T, Width>, queue,
                                          sum_grid(queue, matrix, finish.sums, /*resident_blocks=*/2),
                                          matrix.channels, finish, matrix, dy, x, moments);
    if (status != cudaSuccess) return status;
    return launch(layer_norm_grad_kernel<T, Width>, queue, row_grid(matrix), matrix, dy, x, moments, gamma,
                  dx);
  });
}

// ---- Softmax ----

// Taking off the largest keeps exp from overflowing. fmaxf passes over a NaN, but the sum does not.
template <class T, class Width>
__global__ void softmax_kernel(Matrix matrix, const T* x, T* y) {
  const RowShare<Width> share(matrix);
  float largest = -INFINITY;
  share.for_each_pack([&](int64_t at, unsigned /*channel*/, Width width) {
    const Floats values = load_floats(x + at, width);
    for (int i = 0; i < pack_size; ++i) largest = i < width.count ? fmaxf(largest, values[i]) : largest;
  });
  largest = largest_along_x(largest);
  const float scale = 1 / share.sum(x, [&](float value) { return expf(value - largest); });
  share.for_each_pack([&](int64_t at, unsigned /*channel*/, Width width) {
    Floats values = load_floats(x + at, width);
    for (int i = 0; i < pack_size; ++i) values[i] = expf(values[i] - largest) * scale;
    store(y + at, values, width);
  });
}

cudaError_t softmax(const Queue& queue, Matrix matrix, Data x, Data y) {
  return with_type_and_width(matrix.type, matrix.channels, [&]<class T, class Width>() {
    return launch(softmax_kernel<T, Width>, queue, row_grid(matrix), matrix, x, y);
  });
}

template <class T, class Width>
__global__ void softmax_grad_kernel(Matrix matrix, const T* dy, const T* y, T* dx) {
  const RowShare<Width> share(matrix);
  float dot = 0;
  share.for_each_pack([&](int64_t at, unsigned /*channel*/, Width width) {
    const Floats gradient = load_floats(dy + at, width);
    const Floats probability = load_floats(y + at, width);
    for (int i = 0; i < pack_size; ++i) dot += gradient[i] * probability[i];
  });
  dot = sum_along_x(dot);
  share.for_each_pack([&](int64_t at, unsigned /*channel*/, Width width) {
    Floats gradient = load_floats(dy + at, width);
    const Floats probability = load_floats(y + at, width);
    for (int i = 0; i < pack_size; ++i) gradient[i] = probability[i] * (gradient[i] - dot);
    store(dx + at, gradient, width);
  });
}

cudaError_t softmax_grad(const Queue& queue, Matrix matrix, Data dy, Data y, Data dx) {
  return with_type_and_width(matrix.type, matrix.channels, [&]<class T, class Width>() {
    return launch(softmax_grad_kernel<T, Width>, queue, row_grid(matrix), matrix, dy, y, dx);
  });
}

}  // namespace dpdemo::kernels
