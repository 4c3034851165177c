// Batch norm's backward pass, with ReLU's and the residual's: one pass for the sums and one for the
// gradients.
#include "kernels/columns.cuh"

namespace dpdemo::kernels {

// What both passes read of a row. dy, x: [rows, channels]; mask: [rows, columns]
template <class T>
struct GradientRow {
  Pack<T> dy;
  Pack<T> x;
  unsigned mask;
};

template <class T, class Width>
__device__ GradientRow<T> load_row(const Column<Width>& column, int64_t row, const T* dy, const uint8_t* mask,
                                   const T* x) {
  return {load(dy + column.at(row), column.width),
          x != nullptr ? load(x + column.at(row), column.width) : Pack<T>{},
          mask != nullptr ? mask[column.mask_at(row)] : all_channels};
}

struct FinishGradientSums {
  static constexpr int sums = 2;  // of dz, and of dz * (x - mean)
  const float* moments;           // [2, channels]
  float* dgamma;                  // [channels]
  float* dbeta;                   // [channels]
  float* means;                   // [2, channels]
  int channels;
  float epsilon;
  float all_rows;

  __device__ void operator()(int channel, const float (&totals)[sums]) const {
    const float dz_xhat = totals[1] * rsqrtf(moments[channels + channel] + epsilon);
    dbeta[channel] = totals[0];
    dgamma[channel] = dz_xhat;
    means[channel] = totals[0] / all_rows;
    means[channels + channel] = dz_xhat / all_rows;
  }
};

// more_dy, dz_out: [rows, channels]
template <class T, class Width>
__global__ void batch_norm_sums_kernel(float* partials, FinishGradientSums finish, Matrix matrix, const T* dy,
                                       const uint8_t* mask, const T* x, const T* more_dy, T* dz_out) {
  struct Row : GradientRow<T> {
    Pack<T> more_dy;
  };
  const Column<Width> column(matrix);
  Floats sums[2] = {};
  if (column.exists()) {
    const Floats mean = column.of(finish.moments, 0);
    sum_rows<fetch_depth<T, Width>>(
        matrix,
        [&](int64_t row) {
          return Row{load_row(column, row, dy, mask, x),
                     more_dy != nullptr ? load(more_dy + column.at(row), column.width) : Pack<T>{}};
        },
        [&](int64_t row, const Row& in) {
          Floats dz = widen(in.dy);
          if (more_dy != nullptr) {
            const Floats more = widen(in.more_dy);
            for (int i = 0; i < pack_size; ++i) dz[i] += more[i];
            dz = convert<float>(convert<T>(dz));  // as rounded, which is what the next pass will see
          }
          dz = masked(dz, in.mask);
          if (dz_out != nullptr) store(dz_out + column.at(row), dz, column.width);
          const Floats values = widen(in.x);
          for (int i = 0; i < pack_size; ++i) {
            sums[0][i] += dz[i];
            sums[1][i] += dz[i] * (values[i] - mean[i]);
          }
        });
  }
  sum_block(matrix, sums, partials, finish);
}

cudaError_t batch_norm_sums(const Queue& queue, Matrix matrix, Data dy, const uint8_t* mask, Data x,
                            const float* moments, Data more_dy, float* dgamma, float* dbeta, float* means,
                            Data dz, float epsilon, int64_t all_rows) {
  const FinishGradientSums finish{
      moments, dgamma, dbeta, means, matrix.channels, epsilon, static_cast<float>(all_rows)};
  return with_type_and_width(matrix.type, matrix.channels, [&]<class T, class Width>() {
    return launch_sum(batch_norm_sums_kernel<T, Width>, queue,
                      sum_grid(queue, matrix, finish.sums, /*resident_blocks=*/2), matrix.channels, finish,
                      matrix, dy, mask, x, more_dy, dz);
  });
}

// moments, means: [2, channels]; gamma: [channels]; dx: [rows, channels]
template <class T, class Width>
__global__ void batch_norm_grad_kernel(Matrix matrix, const T* dy, const uint8_t* mask, const T* x,
                                       const float* moments, const float* gamma, const float* means, T* dx,
                                       float epsilon) {
  const Column<Width> column(matrix);
  if (!column.exists()) return;
  const bool frozen = x == nullptr;
  const Floats mean = frozen ? Floats{} : column.of(moments, 0);
  const Floats variance = column.of(moments, 1);
  const Floats mean_dz = frozen ? Floats{} : column.of(means, 0);
  Floats slope = frozen ? Floats{} : column.of(means, 1);
  Floats scale = column.of(gamma);
  for (int i = 0; i < pack_size; ++i) {
    const float inverse_deviation = rsqrtf(variance[i] + epsilon);
    slope[i] *= inverse_deviation;
    scale[i] *= inverse_deviation;
  }

  map_rows<fetch_depth<T, Width>>(
      matrix, [&](int64_t row) { return load_row(column, row, dy, mask, x); },
      [&](int64_t row, const GradientRow<T>& in) {
        const Floats dz = masked(widen(in.dy), in.mask);
        Floats values = widen(in.x);
        for (int i = 0; i < pack_size; ++i) {
          values[i] = (dz[i] - mean_dz[i] - (values[i] - mean[i]) * slope[i]) * scale[i];
        }
        store(dx + column.at(row), values, column.width);
      });
}

cudaError_t batch_norm_grad(const Queue& queue, Matrix matrix, Data dy, const uint8_t* mask, Data x,
                            const float* moments, const float* gamma, const float* means, Data dx,
                            float epsilon) {
  return with_type_and_width(matrix.type, matrix.channels, [&]<class T, class Width>() {
    return launch(batch_norm_grad_kernel<T, Width>, queue, map_grid(queue, matrix), matrix, dy, mask, x,
                  moments, gamma, means, dx, epsilon);
  });
}

}  // namespace dpdemo::kernels
