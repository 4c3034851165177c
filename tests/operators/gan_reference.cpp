#include "tests/operators/gan_reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/random.h"

namespace dpdemo::check {
namespace {

using In = const HostTensors&;
using Out = HostTensors&;
using std::numbers::pi;

// ---- Broadcasting ----

std::array<int64_t, 3> as_three_axes(const HostTensor& tensor) {
  const Shape& shape = tensor.shape;
  if (shape.size() == 4) return {shape[0], shape[1] * shape[2], shape[3]};
  return {shape.size() == 2 ? shape[0] : 1, 1, shape.back()};
}

// The element of `part` that goes with element i of `whole`.
int64_t matching(const HostTensor& part, const HostTensor& whole, int64_t i) {
  const auto small = as_three_axes(part);
  const auto full = as_three_axes(whole);
  const int64_t n = i / full[2] / full[1] % small[0];
  return (n * small[1] + i / full[2] % small[1]) * small[2] + i % small[2];
}

double repeated(const HostTensor& part, const HostTensor& whole, int64_t i, double if_absent) {
  return part ? part[matching(part, whole, i)] : if_absent;
}

// ---- Random numbers ----

uint64_t sample_key(const HostTensor& keys, int64_t n, uint64_t salt) {
  return random_bits(static_cast<uint64_t>(keys[n]), salt);
}

// Box and Muller's method, with a hash's top 24 bits for the radius and its bottom 24 for the angle.
double normal(uint64_t bits, bool second) {
  const double radius = std::sqrt(-2 * std::log(static_cast<double>((bits >> 40) + 1) * 0x1p-24));
  const double angle = 2 * pi * static_cast<double>(bits % (1 << 24)) * 0x1p-24;
  return radius * (second ? std::sin(angle) : std::cos(angle));
}

struct Draws {
  uint64_t key;
  uint64_t used = 0;

  double uniform() { return random_uniform(key, used++); }
  double gaussian() { return std::clamp(normal(random_bits(key, used++), false), -4.0, 4.0); }
};

// ---- Augmentation, as the paper has it: products of homogeneous matrices ----

using Matrix = std::array<std::array<double, 4>, 4>;

template <class Entry>
Matrix matrix_of(Entry entry) {
  Matrix matrix{};
  for (int i = 0; i < 16; ++i) matrix[i / 4][i % 4] = entry(i / 4, i % 4);
  return matrix;
}

Matrix times(const Matrix& a, const Matrix& b) {
  return matrix_of([&](int i, int j) {
    return a[i][0] * b[0][j] + a[i][1] * b[1][j] + a[i][2] * b[2][j] + a[i][3] * b[3][j];
  });
}

Matrix scaling(double x, double y, double z) {
  return {{{x, 0, 0, 0}, {0, y, 0, 0}, {0, 0, z, 0}, {0, 0, 0, 1}}};
}
Matrix translation(double x, double y, double z) {
  return {{{1, 0, 0, x}, {0, 1, 0, y}, {0, 0, 1, z}, {0, 0, 0, 1}}};
}

// About a unit vector, by Rodrigues' formula.
Matrix rotation(const std::array<double, 3>& v, double angle) {
  const Matrix cross{{{0, -v[2], v[1], 0}, {v[2], 0, -v[0], 0}, {-v[1], v[0], 0, 0}, {}}};
  const Matrix twice = times(cross, cross);
  return matrix_of([&](int i, int j) {
    return (i == j ? 1 : 0) + std::sin(angle) * cross[i][j] + (1 - std::cos(angle)) * twice[i][j];
  });
}

// Multiplies a colour's luma by one factor, and the rest of it by another.
Matrix luma_scaling(double luma, double rest) {
  return matrix_of([&](int i, int j) {
    if (i == 3 || j == 3) return i == j ? 1.0 : 0.0;
    return luma / 3 + rest * ((i == j ? 1 : 0) - 1.0 / 3);
  });
}

// Where the input's pixels go. The draws are those of the inverse, hence the signs.
Matrix draw_movement(Draws& draws, double p, double side) {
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

Matrix draw_recoloring(Draws& draws, double p, bool colored) {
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

// ---- Warp ----

int64_t mirrored(int64_t i, int64_t size) {
  while (i < 0 || i >= size) i = i < 0 ? -1 - i : 2 * size - 1 - i;
  return i;
}

// Calls visit(x index, y index, factor) for every product in the warp.
template <class Visit>
void for_warped(In in, Visit visit) {
  const int64_t height = in[0].shape[1];
  const int64_t width = in[0].shape[2];
  const int64_t channels = in[0].shape[3];
  for (int64_t to = 0; to < in[0].rows(); ++to) {
    const int64_t n = to / width / height;
    const double u = to % width - (width - 1) / 2.0;
    const double v = to / width % height - (height - 1) / 2.0;
    const double x = in[1][6 * n] * u + in[1][6 * n + 1] * v + in[1][6 * n + 2] + (width - 1) / 2.0;
    const double y = in[1][6 * n + 3] * u + in[1][6 * n + 4] * v + in[1][6 * n + 5] + (height - 1) / 2.0;
    for (auto h = std::lround(std::floor(y)); h <= std::lround(std::ceil(y)); ++h) {
      for (auto w = std::lround(std::floor(x)); w <= std::lround(std::ceil(x)); ++w) {
        const double weight = (1 - std::abs(y - h)) * (1 - std::abs(x - w));
        const int64_t from = (n * height + mirrored(h, height)) * width + mirrored(w, width);
        for (int64_t i = 0; i < channels * channels; ++i) {
          visit(from * channels + i % channels, to * channels + i / channels,
                weight * in[2][n * channels * channels + i]);
        }
      }
    }
  }
}

double evaluate(const op::Map& op, double x) {
  switch (op.function) {
    case op::Map::Function::power: return std::pow(x, op.exponent);
    case op::Map::Function::tanh: return std::tanh(x);
    case op::Map::Function::softplus: return std::log1p(std::exp(x));  // fp64 has the range for the table
    case op::Map::Function::sigmoid: return 1 / (1 + std::exp(-x));
    case op::Map::Function::step: break;
  }
  return std::isnan(x) ? x : static_cast<double>(x > 0);
}

}  // namespace

void run(const op::MultiplyAdd& op, In in, Out out) {
  HostTensor& y = out[0];
  for (int64_t i = 0; i < std::ssize(y.values); ++i) {
    y[i] =
        op.scale * repeated(in[0], y, i, 0) * repeated(in[1], y, i, 1) + repeated(in[2], y, i, 0) + op.offset;
  }
}

void run(const op::SumProducts& op, In in, Out out) {
  const HostTensor& a = in[0];
  for (int64_t i = 0; i < std::ssize(a.values); ++i) {
    out[0][matching(out[0], a, i)] += op.scale * a[i] * repeated(in[1], a, i, 1);
  }
}

void run(const op::Map& op, In in, Out out) {
  for (int64_t i = 0; i < in[0].elements(); ++i) out[0][i] = op.scale * evaluate(op, in[0][i] + op.shift);
}

void run(const op::Random& op, In in, Out out) {
  const int64_t size = out[0].elements() / out[0].shape[0];
  for (int64_t at = 0; at < out[0].elements(); ++at) {
    const uint64_t key = sample_key(in[0], at / size, op.salt);
    const int64_t i = at % size;
    out[0][at] = op.normal ? normal(random_bits(key, i / 2), i % 2 == 1) : random_uniform(key, i);
  }
}

void run(const op::Resample& op, In in, Out out) {
  constexpr std::array filter{0.125, 0.375, 0.375, 0.125};
  const Shape& x = in[0].shape;
  const Shape& y = out[0].shape;
  for (int64_t to = 0; to < out[0].rows(); ++to) {
    for (int tap = 0; tap < 16; ++tap) {
      const int64_t h = to / y[2] % y[1] * op.down + tap / 4 - op.padding;
      const int64_t w = to % y[2] * op.down + tap % 4 - op.padding;
      if (h < 0 || w < 0 || h % op.up != 0 || w % op.up != 0 || h / op.up >= x[1] || w / op.up >= x[2])
        continue;
      const int64_t from = (to / y[2] / y[1] * x[1] + h / op.up) * x[2] + w / op.up;
      for (int64_t c = 0; c < x[3]; ++c) {
        out[0][to * x[3] + c] += op.gain * filter[tap / 4] * filter[tap % 4] * in[0][from * x[3] + c];
      }
    }
  }
}

void run(const op::DrawAugmentation& op, In in, Out out) {
  const int64_t channels = out[2].channels();
  for (int64_t n = 0; n < out[0].shape[0]; ++n) {
    Draws draws{sample_key(in[0], n, op.salt)};
    const Matrix g = draw_movement(draws, in[1][0], op.side);
    const std::array inverse{g[1][1],  -g[0][1], g[0][1] * g[1][3] - g[1][1] * g[0][3],
                             -g[1][0], g[0][0],  g[1][0] * g[0][3] - g[0][0] * g[1][3]};
    for (int i = 0; i < 6; ++i) out[0][6 * n + i] = inverse[i] / (g[0][0] * g[1][1] - g[0][1] * g[1][0]);

    // A grey image is one whose three colours are equal.
    const Matrix c = draw_recoloring(draws, in[1][0], channels == 3);
    for (int64_t i = 0; i < channels; ++i) {
      for (int j = 0; j < 3; ++j) out[1][(n * channels + i) * channels + j % channels] += c[i][j];
      out[2][n * channels + i] = c[i][3];
    }
  }
}

void run(const op::Warp&, In in, Out out) {
  for_warped(in, [&](int64_t x, int64_t y, double factor) { out[0][y] += factor * in[0][x]; });
}

void run(const op::WarpGrad&, In in, Out out) {
  for_warped(in, [&](int64_t x, int64_t y, double factor) { out[0][x] += factor * in[0][y]; });
}

void run(const op::AdaptProbability& op, In in, Out out) {
  if (to_state(in[1]).overflow != 0) return;
  const int direction = static_cast<int>(in[0][0] > op.target) - static_cast<int>(in[0][0] < op.target);
  out[0][0] = std::clamp(out[0][0] + direction * static_cast<double>(op.step), 0.0, 1.0);
}

}  // namespace dpdemo::check
