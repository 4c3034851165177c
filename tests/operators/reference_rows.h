#pragma once

#include <cmath>

#include "tests/operators/reference_elements.h"

// The part of `reference` for graph/ops/rows.h.
namespace dpdemo::check {

// For each row of the tensor, the sum of term(i) over its elements.
template <class Term>
std::vector<double> row_sums(const HostTensor& tensor, Term term) {
  std::vector<double> sums(tensor.rows());
  for (int64_t i = 0; i < size(tensor); ++i) sums[i / tensor.channels()] += term(i);
  return sums;
}

inline void run(const op::LayerNorm& op, const Tensors& at) {
  const HostTensor& x = at[op.x];
  const int64_t width = x.channels();
  const auto mean = row_sums(x, [&](int64_t i) { return x[i] / width; });
  const auto variance = row_sums(x, [&](int64_t i) { return std::pow(x[i] - mean[i / width], 2) / width; });
  for (int64_t i = 0; i < size(x); ++i) {
    const int64_t row = i / width;
    const double deviation = std::sqrt(variance[row] + op.epsilon);
    at[op.y][i] = (x[i] - mean[row]) / deviation * at[op.gamma][i % width] + at[op.beta][i % width];
    if (!at[op.moments]) continue;
    at[op.moments][2 * row] = mean[row];
    at[op.moments][2 * row + 1] = 1 / deviation;
  }
}

inline void run(const op::LayerNormGrad& op, const Tensors& at) {
  const HostTensor& dy = at[op.dy];
  const int64_t width = dy.channels();
  const auto inverse = [&](int64_t i) { return at[op.moments][i / width * 2 + 1]; };
  const auto xhat = [&](int64_t i) { return (at[op.x][i] - at[op.moments][i / width * 2]) * inverse(i); };
  const auto g = [&](int64_t i) { return dy[i] * at[op.gamma][i % width]; };
  const auto sum_g = row_sums(dy, g);
  const auto sum_g_xhat = row_sums(dy, [&](int64_t i) { return g(i) * xhat(i); });
  for (int64_t i = 0; i < size(dy); ++i) {
    at[op.dx][i] = (g(i) - (sum_g[i / width] + xhat(i) * sum_g_xhat[i / width]) / width) * inverse(i);
    at[op.dgamma][i % width] += dy[i] * xhat(i);
    at[op.dbeta][i % width] += dy[i];
  }
}

// fp64 has the range for the table, so the usual subtraction of the largest is not needed.
inline void run(const op::Softmax& op, const Tensors& at) {
  const HostTensor& x = at[op.x];
  const auto totals = row_sums(x, [&](int64_t i) { return std::exp(x[i]); });
  for (int64_t i = 0; i < size(x); ++i) at[op.y][i] = std::exp(x[i]) / totals[i / x.channels()];
}

inline void run(const op::SoftmaxGrad& op, const Tensors& at) {
  const HostTensor &dy = at[op.dy], &y = at[op.y];
  const auto totals = row_sums(y, [&](int64_t i) { return dy[i] * y[i]; });
  for (int64_t i = 0; i < size(y); ++i) at[op.dx][i] = y[i] * (dy[i] - totals[i / y.channels()]);
}

}  // namespace dpdemo::check
