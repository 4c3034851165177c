#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "tests/operators/reference_elements.h"

// The part of `reference` for resampling and augmentation.
namespace dpdemo::check {

using std::numbers::pi;

inline void run(const op::Resample& op, const Tensors& at) {
  constexpr std::array filter{0.125, 0.375, 0.375, 0.125};
  const Shape& x = at[op.x].shape;
  const Shape& y = at[op.y].shape;
  for (int64_t to = 0; to < at[op.y].rows(); ++to) {
    for (int tap = 0; tap < 16; ++tap) {
      const int64_t h = to / y[2] % y[1] * op.down + tap / 4 - op.padding;
      const int64_t w = to % y[2] * op.down + tap % 4 - op.padding;
      if (h < 0 || w < 0 || h % op.up != 0 || w % op.up != 0 || h / op.up >= x[1] || w / op.up >= x[2])
        continue;
      const int64_t from = (to / y[2] / y[1] * x[1] + h / op.up) * x[2] + w / op.up;
      for (int64_t c = 0; c < x[3]; ++c) {
        at[op.y][to * x[3] + c] += op.gain * filter[tap / 4] * filter[tap % 4] * at[op.x][from * x[3] + c];
      }
    }
  }
}

// ---- Blend, as PyTorch defines avg_pool2d and interpolate ----

using Taps = std::vector<std::pair<int, double>>;  // inputs along one axis, and their weights

inline Taps window_taps(const op::Mixing& axis, int output) {
  const int start = output * axis.stride - axis.padding;
  const int padded_end = std::min(start + axis.size, axis.inputs + axis.padding);
  const int first = std::max(start, 0);
  const int end = std::min(padded_end, axis.inputs);
  const int divisor = axis.kind == op::Mixing::Kind::padded_window ? padded_end - start : end - first;
  Taps taps;
  for (int input = first; input < end; ++input) taps.emplace_back(input, 1.0 / divisor);
  return taps;
}

inline Taps taps_of(const op::Mixing& axis, int output) {
  const int last = axis.inputs - 1;
  const double scaled = (output + static_cast<double>(axis.centre)) * axis.step;
  // PyTorch rounds the product to fp32 first, which can change the pixel.
  if (axis.kind == op::Mixing::Kind::nearest)
    return {{std::min(static_cast<int>(rounded(DType::f32, scaled)), last), 1.0}};
  if (axis.kind != op::Mixing::Kind::linear) return window_taps(axis, output);
  const double source = std::max(scaled - axis.centre, 0.0);
  const int left = std::min(static_cast<int>(source), last);
  return {{left, 1 - (source - left)}, {std::min(left + 1, last), source - left}};
}

// Calls visit(x index, y index, weight) for every product in the blend.
template <class Operator, class Visit>
void for_blended(const Operator& op, const Shape& x, const HostTensor& y, Visit visit) {
  for (int64_t to = 0; to < y.rows(); ++to) {
    const int64_t n = to / y.shape[2] / y.shape[1];
    for (const auto& [h, down] : taps_of(op.rows, to / y.shape[2] % y.shape[1])) {
      for (const auto& [w, across] : taps_of(op.columns, to % y.shape[2])) {
        const int64_t from = (n * x[1] + h) * x[2] + w;
        for (int64_t c = 0; c < x[3]; ++c) visit(from * x[3] + c, to * x[3] + c, down * across);
      }
    }
  }
}

inline void run(const op::Blend& op, const Tensors& at) {
  for_blended(op, at[op.x].shape, at[op.y],
              [&](int64_t x, int64_t y, double weight) { at[op.y][y] += weight * at[op.x][x]; });
}

inline void run(const op::BlendGrad& op, const Tensors& at) {
  for_blended(op, at[op.dx].shape, at[op.dy],
              [&](int64_t x, int64_t y, double weight) { at[op.dx][x] += weight * at[op.dy][y]; });
}

// ---- Augmentation, as the paper has it: products of homogeneous matrices ----

struct Draws {
  uint64_t key;
  uint64_t used = 0;

  double uniform() { return random_uniform(key, used++); }
  double gaussian() { return std::clamp(normal(random_bits(key, used++), false), -4.0, 4.0); }
};

using Matrix = std::array<std::array<double, 4>, 4>;

template <class Entry>
Matrix matrix_of(Entry entry) {
  Matrix matrix{};
  for (int i = 0; i < 16; ++i) matrix[i / 4][i % 4] = entry(i / 4, i % 4);
  return matrix;
}

inline Matrix times(const Matrix& a, const Matrix& b) {
  return matrix_of([&](int i, int j) {
    return a[i][0] * b[0][j] + a[i][1] * b[1][j] + a[i][2] * b[2][j] + a[i][3] * b[3][j];
  });
}

inline Matrix scaling(double x, double y, double z) {
  return {{{x, 0, 0, 0}, {0, y, 0, 0}, {0, 0, z, 0}, {0, 0, 0, 1}}};
}
inline Matrix translation(double x, double y, double z) {
  return {{{1, 0, 0, x}, {0, 1, 0, y}, {0, 0, 1, z}, {0, 0, 0, 1}}};
}

// About a unit vector, by Rodrigues' formula.
inline Matrix rotation(const std::array<double, 3>& v, double angle) {
  const Matrix cross{{{0, -v[2], v[1], 0}, {v[2], 0, -v[0], 0}, {-v[1], v[0], 0, 0}, {}}};
  const Matrix twice = times(cross, cross);
  return matrix_of([&](int i, int j) {
    return (i == j ? 1 : 0) + std::sin(angle) * cross[i][j] + (1 - std::cos(angle)) * twice[i][j];
  });
}

// Multiplies a colour's luma by one factor, and the rest of it by another.
inline Matrix luma_scaling(double luma, double rest) {
  return matrix_of([&](int i, int j) {
    if (i == 3 || j == 3) return i == j ? 1.0 : 0.0;
    return luma / 3 + rest * ((i == j ? 1 : 0) - 1.0 / 3);
  });
}

// Where the input's pixels go. The draws are those of the inverse, hence the signs.
inline Matrix draw_movement(Draws& draws, double p, double side) {
  Matrix g = scaling(1, 1, 1);
  const auto apply = [&](const Matrix& step) { g = times(step, g); };
  const auto turn = [&](double angle) { apply(rotation({0, 0, 1}, -angle)); };
  const double p_rotate = 1 - std::sqrt(1 - p);
  if (draws.uniform() < p) apply(scaling(draws.uniform() < 0.5 ? -1 : 1, 1, 1));
  if (draws.uniform() < p) turn(pi / 2 * std::floor(4 * draws.uniform()));
  if (draws.uniform() < p) {
    const double x = std::rint((0.125 - 0.25 * draws.uniform()) * side);
    apply(translation(x, std::rint((0.125 - 0.25 * draws.uniform()) * side), 0));
  }
  if (draws.uniform() < p) {
    const double s = std::exp(-0.2 * std::numbers::ln2 * draws.gaussian());
    apply(scaling(s, s, 1));
  }
  if (draws.uniform() < p_rotate) turn(2 * pi * draws.uniform());
  if (draws.uniform() < p) {
    const double s = std::exp(-0.2 * std::numbers::ln2 * draws.gaussian());
    apply(scaling(s, 1 / s, 1));
  }
  if (draws.uniform() < p_rotate) turn(2 * pi * draws.uniform());
  if (draws.uniform() < p) {
    const double x = -0.125 * draws.gaussian() * side;
    apply(translation(x, -0.125 * draws.gaussian() * side, 0));
  }
  return g;
}

inline Matrix draw_recoloring(Draws& draws, double p, bool colored) {
  Matrix c = scaling(1, 1, 1);
  const auto apply = [&](const Matrix& step) { c = times(step, c); };
  if (draws.uniform() < p) {
    const double b = 0.2 * draws.gaussian();
    apply(translation(b, b, b));
  }
  if (draws.uniform() < p) {
    const double s = std::exp(0.5 * std::numbers::ln2 * draws.gaussian());
    apply(scaling(s, s, s));
  }
  if (draws.uniform() < p) apply(luma_scaling(draws.uniform() < 0.5 ? -1 : 1, 1));
  if (!colored) return c;
  const double v = std::numbers::inv_sqrt3;
  if (draws.uniform() < p) apply(rotation({v, v, v}, 2 * pi * draws.uniform()));
  if (draws.uniform() < p) apply(luma_scaling(1, std::exp(std::numbers::ln2 * draws.gaussian())));
  return c;
}

inline void run(const op::DrawAugmentation& op, const Tensors& at) {
  const int64_t channels = at[op.offsets].channels();
  for (int64_t n = 0; n < at[op.geometry].shape[0]; ++n) {
    Draws draws{sample_key(at[op.keys], n, op.salt)};
    const Matrix g = draw_movement(draws, at[op.probability][0], op.side);
    const std::array inverse{g[1][1],  -g[0][1], g[0][1] * g[1][3] - g[1][1] * g[0][3],
                             -g[1][0], g[0][0],  g[1][0] * g[0][3] - g[0][0] * g[1][3]};
    for (int i = 0; i < 6; ++i)
      at[op.geometry][6 * n + i] = inverse[i] / (g[0][0] * g[1][1] - g[0][1] * g[1][0]);

    // A grey image is one whose three colours are equal.
    const Matrix c = draw_recoloring(draws, at[op.probability][0], channels == 3);
    for (int64_t i = 0; i < channels; ++i) {
      for (int j = 0; j < 3; ++j) at[op.colors][(n * channels + i) * channels + j % channels] += c[i][j];
      at[op.offsets][n * channels + i] = c[i][3];
    }
  }
}

// ---- Warp ----

inline int64_t mirrored(int64_t i, int64_t size) {
  while (i < 0 || i >= size) i = i < 0 ? -1 - i : 2 * size - 1 - i;
  return i;
}

// Calls visit(x index, y index, factor) for every product in the warp.
template <class Visit>
void for_warped(const HostTensor& images, const HostTensor& geometry, const HostTensor& colors, Visit visit) {
  const int64_t height = images.shape[1];
  const int64_t width = images.shape[2];
  const int64_t channels = images.shape[3];
  for (int64_t to = 0; to < images.rows(); ++to) {
    const int64_t n = to / width / height;
    const double u = to % width - (width - 1) / 2.0;
    const double v = to / width % height - (height - 1) / 2.0;
    const double x = geometry[6 * n] * u + geometry[6 * n + 1] * v + geometry[6 * n + 2] + (width - 1) / 2.0;
    const double y =
        geometry[6 * n + 3] * u + geometry[6 * n + 4] * v + geometry[6 * n + 5] + (height - 1) / 2.0;
    for (auto h = std::lround(std::floor(y)); h <= std::lround(std::ceil(y)); ++h) {
      for (auto w = std::lround(std::floor(x)); w <= std::lround(std::ceil(x)); ++w) {
        const double weight = (1 - std::abs(y - h)) * (1 - std::abs(x - w));
        const int64_t from = (n * height + mirrored(h, height)) * width + mirrored(w, width);
        for (int64_t i = 0; i < channels * channels; ++i) {
          visit(from * channels + i % channels, to * channels + i / channels,
                weight * colors[n * channels * channels + i]);
        }
      }
    }
  }
}

inline void run(const op::Warp& op, const Tensors& at) {
  for_warped(at[op.x], at[op.geometry], at[op.colors],
             [&](int64_t x, int64_t y, double factor) { at[op.y][y] += factor * at[op.x][x]; });
}

inline void run(const op::WarpGrad& op, const Tensors& at) {
  for_warped(at[op.dy], at[op.geometry], at[op.colors],
             [&](int64_t x, int64_t y, double factor) { at[op.dx][x] += factor * at[op.dy][y]; });
}

inline void run(const op::AdaptProbability& op, const Tensors& at) {
  if (to_state(at[op.state]).overflow != 0) return;
  const int direction =
      static_cast<int>(at[op.measured][0] > op.target) - static_cast<int>(at[op.measured][0] < op.target);
  at[op.probability][0] =
      std::clamp(at[op.probability][0] + direction * static_cast<double>(op.step), 0.0, 1.0);
}

}  // namespace dpdemo::check
