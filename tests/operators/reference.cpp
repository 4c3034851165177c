#include "tests/operators/reference.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/random.h"
#include "tests/operators/gan_reference.h"

namespace dpdemo::check {
namespace {

using In = const HostTensors&;
using Out = HostTensors&;

int64_t size(const HostTensor& tensor) { return std::ssize(tensor.values); }

// The index of [n, h, w, 0].
int64_t pixel(const HostTensor& images, int64_t n, int64_t h, int64_t w) {
  return ((n * images.shape[1] + h) * images.shape[2] + w) * images.shape[3];
}

// Calls visit(n, h, w) for every pixel.
template <class Visit>
void for_pixels(const HostTensor& images, Visit visit) {
  const int64_t height = images.shape[1];
  const int64_t width = images.shape[2];
  for (int64_t i = 0; i < images.rows(); ++i) visit(i / width / height, i / width % height, i % width);
}

// Calls visit(x pixel, y pixel, r * columns + s) for every tap of every window that is not in the padding.
template <class Visit>
void for_taps(const op::Slide& slide, int64_t rows, int64_t columns, const HostTensor& x, const HostTensor& y,
              Visit visit) {
  for_pixels(y, [&](int64_t n, int64_t p, int64_t q) {
    for (int64_t tap = 0; tap < rows * columns; ++tap) {
      const int64_t h = p * slide.stride - slide.padding + tap / columns;
      const int64_t w = q * slide.stride - slide.padding + tap % columns;
      if (h >= 0 && h < x.shape[1] && w >= 0 && w < x.shape[2])
        visit(pixel(x, n, h, w), pixel(y, n, p, q), tap);
    }
  });
}

// ---- Elements ----

// What is left of a value that ReLU did not let through.
double leaked(double value, op::Leak leak) { return leak.slope == 0 ? 0 : value * leak.gain * leak.slope; }

// Stores y[i] = z, through ReLU if asked, and the mask's bit.
void activate(bool relu, double z, int64_t i, HostTensor& y, HostTensor& mask, op::Leak leak = {}) {
  if (relu && z <= 0) {
    y[i] = leaked(z, leak);
    return;
  }
  y[i] = z * leak.gain;
  const int64_t c = i % y.channels();
  if (mask) mask[i / y.channels() * mask.channels() + c / 8] += 1 << (c % 8);
}

double masked(const HostTensor& dy, const HostTensor& mask, int64_t i, op::Leak leak = {}) {
  if (!mask) return dy[i];
  const int64_t c = i % dy.channels();
  const auto byte = static_cast<int>(mask[i / dy.channels() * mask.channels() + c / 8]);
  return (byte >> (c % 8) & 1) != 0 ? dy[i] * leak.gain : leaked(dy[i], leak);
}

void run(const op::DecodeImages& op, In in, Out out) {
  for (int64_t i = 0; i < size(in[0]); ++i) {
    const int64_t c = i % in[0].channels();
    out[0][i] = in[0][i] * op.scale.at(c) + op.shift.at(c);
  }
}

void run(const op::Cast&, In in, Out out) { out[0].values = in[0].values; }

void run(const op::Add&, In in, Out out) {
  for (int64_t i = 0; i < size(in[0]); ++i) out[0][i] = in[0][i] + in[1][i];
}

void run(const op::Accumulate&, In in, Out out) {
  for (int64_t i = 0; i < size(in[0]); ++i) out[0][i] += in[0][i];
}

void run(const op::Dropout& op, In in, Out out) {
  const int64_t sample = size(in[0]) / in[0].shape[0];
  for (int64_t i = 0; i < size(in[0]); ++i) {
    const uint64_t key = random_bits(static_cast<uint64_t>(in[1][i / sample]), op.salt);
    if (random_uniform(key, i % sample) >= op.probability) out[0][i] = in[0][i] / (1.0 - op.probability);
  }
}

void run(const op::BiasAct& op, In in, Out out) {
  for (int64_t i = 0; i < size(in[0]); ++i) {
    activate(op.relu, in[0][i] + (in[1] ? in[1][i % in[0].channels()] : 0), i, out[0], out[1], op.leak);
  }
}

void run(const op::BiasActGrad& op, In in, Out out) {
  for (int64_t i = 0; i < size(in[0]); ++i) {
    const double dz = masked(in[0], in[1], i, op.leak);
    if (out[0]) out[0][i] = dz;
    if (out[1]) out[1][i % in[0].channels()] += dz;
  }
}

// ---- Convolutions and matrix products ----

// Calls visit(x index, w index, y index) for every product in the convolution.
template <class Visit>
void for_products(const op::Slide& slide, const HostTensor& x, const HostTensor& w, const HostTensor& y,
                  Visit visit) {
  const int64_t taps = w.shape[1] * w.shape[2];
  const int64_t channels = x.channels();
  for_taps(slide, w.shape[1], w.shape[2], x, y, [&](int64_t from, int64_t to, int64_t tap) {
    for (int64_t k = 0; k < w.shape[0]; ++k) {
      for (int64_t c = 0; c < channels; ++c) visit(from + c, (k * taps + tap) * channels + c, to + k);
    }
  });
}

void run(const op::Conv& op, In in, Out out) {
  for_products(op, in[0], in[1], out[0], [&](auto x, auto w, auto y) { out[0][y] += in[0][x] * in[1][w]; });
}

void run(const op::ConvInputGrad& op, In in, Out out) {
  for_products(op, out[0], in[1], in[0], [&](auto x, auto w, auto y) { out[0][x] += in[0][y] * in[1][w]; });
}

void run(const op::ConvWeightGrad& op, In in, Out out) {
  for_products(op, in[0], out[0], in[1], [&](auto x, auto w, auto y) { out[0][w] += in[0][x] * in[1][y]; });
}

void run(const op::MatMul& op, In in, Out out) {
  const int64_t rows = out[0].shape[0];
  const int64_t columns = size(out[0]) / rows;
  const int64_t inner = size(in[0]) / rows;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t k = 0; k < inner; ++k) {
        out[0][i * columns + j] += in[0][op.transpose_a ? k * rows + i : i * inner + k] *
                                   in[1][op.transpose_b ? j * inner + k : k * columns + j];
      }
    }
  }
}

// ---- Batch norm ----

void store_moments(int64_t c, double mean, double variance, int64_t rows, double share, Out out) {
  const int64_t channels = out[0].channels();
  const double unbiased = rows > 1 ? variance * rows / (rows - 1) : 0;
  out[0][c] = mean;
  out[0][channels + c] = variance;
  out[1][c] = share * mean;
  out[1][channels + c] = share * unbiased;
}

double deviation(const HostTensor& moments, int64_t c, double epsilon) {
  return std::sqrt(moments[moments.channels() + c] + epsilon);
}

double normalised(const HostTensor& x, const HostTensor& moments, int64_t i, double epsilon) {
  const int64_t c = i % x.channels();
  return (x[i] - moments[c]) / deviation(moments, c, epsilon);
}

void run(const op::BatchMoments& op, In in, Out out) {
  const HostTensor& x = in[0];
  const int64_t rows = x.rows();
  for (int64_t c = 0; c < x.channels(); ++c) {
    double mean = 0;
    double variance = 0;
    for (int64_t i = c; i < size(x); i += x.channels()) mean += x[i] / rows;
    for (int64_t i = c; i < size(x); i += x.channels()) variance += (x[i] - mean) * (x[i] - mean) / rows;
    store_moments(c, mean, variance, rows, op.share, out);
  }
}

void run(const op::MergeMoments& op, In in, Out out) {
  const HostTensor& parts = in[0];
  const HostTensor& counts = in[1];
  const int64_t channels = parts.channels();
  double total = 0;
  for (double count : counts.values) total += count;
  for (int64_t c = 0; c < channels; ++c) {
    double mean = 0;
    double variance = 0;
    for (int64_t r = 0; r < size(counts); ++r) mean += counts[r] / total * parts[2 * r * channels + c];
    for (int64_t r = 0; r < size(counts); ++r) {
      const double offset = parts[2 * r * channels + c] - mean;
      variance += counts[r] / total * (parts[(2 * r + 1) * channels + c] + offset * offset);
    }
    store_moments(c, mean, variance, op.rows, op.share, out);
  }
}

void run(const op::BatchNorm& op, In in, Out out) {
  for (int64_t i = 0; i < size(in[0]); ++i) {
    const int64_t c = i % in[0].channels();
    const double z = normalised(in[0], in[1], i, op.epsilon) * in[2][c] + in[3][c] + (in[4] ? in[4][i] : 0);
    activate(op.relu, z, i, out[0], out[1]);
  }
}

void run(const op::BatchNormSums& op, In in, Out out) {
  const int64_t channels = in[0].channels();
  HostTensor dy = in[0];
  for (int64_t i = 0; i < size(dy); ++i) {
    if (in[4]) dy[i] = rounded(dy.dtype, dy[i] + in[4][i]);
    const double dz = masked(dy, in[1], i);
    if (out[3]) out[3][i] = dz;
    out[0][i % channels] += dz * normalised(in[2], in[3], i, op.epsilon);
    out[1][i % channels] += dz;
  }
  for (int64_t c = 0; c < channels; ++c) {
    out[2][c] = out[1][c] / op.rows;
    out[2][channels + c] = out[0][c] / op.rows;
  }
}

void run(const op::BatchNormGrad& op, In in, Out out) {
  const int64_t channels = in[0].channels();
  const HostTensor& means = in[5];
  for (int64_t i = 0; i < size(in[0]); ++i) {
    const int64_t c = i % channels;
    const double dz = masked(in[0], in[1], i);
    const double through_moments =
        means ? means[c] + normalised(in[2], in[3], i, op.epsilon) * means[channels + c] : 0;
    out[0][i] = (dz - through_moments) * in[4][c] / deviation(in[3], c, op.epsilon);
  }
}

// ---- Pooling ----

void run(const op::MaxPool& op, In in, Out out) {
  HostTensor& y = out[0];
  std::vector<double> choice(size(y), -1);
  for_taps(op, op.size, op.size, in[0], y, [&](int64_t from, int64_t to, int64_t tap) {
    for (int64_t c = 0; c < y.channels(); ++c) {
      const double value = in[0][from + c];
      if (choice[to + c] < 0 || value > y[to + c] || std::isnan(value)) {
        y[to + c] = value;
        choice[to + c] = tap;
      }
    }
  });
  if (out[1]) out[1].values = choice;
}

void run(const op::MaxPoolGrad& op, In in, Out out) {
  for_taps(op, op.size, op.size, out[0], in[0], [&](int64_t x, int64_t y, int64_t tap) {
    for (int64_t c = 0; c < in[0].channels(); ++c) {
      if (in[1][y + c] == tap) out[0][x + c] += in[0][y + c];
    }
  });
}

// Calls visit(x index, y index, the window's size) for every input of every average.
template <class Visit>
void for_averaged(const HostTensor& x, const HostTensor& y, Visit visit) {
  for_pixels(y, [&](int64_t n, int64_t p, int64_t q) {
    const int64_t top = p * x.shape[1] / y.shape[1];
    const int64_t left = q * x.shape[2] / y.shape[2];
    const int64_t height = divide_up((p + 1) * x.shape[1], y.shape[1]) - top;
    const int64_t width = divide_up((q + 1) * x.shape[2], y.shape[2]) - left;
    for (int64_t tap = 0; tap < height * width; ++tap) {
      const int64_t from = pixel(x, n, top + tap / width, left + tap % width);
      for (int64_t c = 0; c < x.channels(); ++c) visit(from + c, pixel(y, n, p, q) + c, height * width);
    }
  });
}

void run(const op::AveragePool&, In in, Out out) {
  for_averaged(in[0], out[0], [&](auto x, auto y, auto count) { out[0][y] += in[0][x] / count; });
}

void run(const op::AveragePoolGrad&, In in, Out out) {
  for_averaged(out[0], in[0], [&](auto x, auto y, auto count) { out[0][x] += in[0][y] / count; });
}

// ---- Loss ----

// fp64 has the range for the table's logits, so the usual subtraction of the largest is not needed.
double softmax(const HostTensor& logits, int64_t n, int64_t k) {
  const int64_t classes = logits.channels();
  double total = 0;
  for (int64_t j = 0; j < classes; ++j) total += std::exp(logits[n * classes + j]);
  return std::exp(logits[n * classes + k]) / total;
}

void run(const op::CrossEntropy& op, In in, Out out) {
  for (int64_t n = 0; n < size(in[1]); ++n) {
    out[0][0] -= op.weight * std::log(softmax(in[0], n, static_cast<int64_t>(in[1][n])));
  }
}

void run(const op::CrossEntropyGrad& op, In in, Out out) {
  for (int64_t i = 0; i < size(in[0]); ++i) {
    const int64_t n = i / in[0].channels();
    const int64_t k = i % in[0].channels();
    out[0][i] = in[2][0] * op.weight * (softmax(in[0], n, k) - (in[1][n] == k ? 1 : 0));
  }
}

// ---- The update ----

void run(const op::CheckFinite&, In in, Out out) {
  StepState state = to_state(out[0]);
  if (!std::ranges::all_of(in[0].values, [](double value) { return std::isfinite(value); }))
    state.overflow = 1;
  out[0] = to_tensor(state);
}

void run(const op::Sgd& op, In in, Out out) {
  const StepState state = to_state(in[1]);
  if (state.overflow != 0) return;
  for (int64_t i = 0; i < size(in[0]); ++i) {
    double step = in[0][i] / state.loss_scale + op.weight_decay * out[0][i];
    if (out[1]) step = out[1][i] = op.momentum * out[1][i] + step;
    out[0][i] -= state.learning_rate * step;
  }
  if (out[2]) out[2].values = out[0].values;
}

void run(const op::Adam& op, In in, Out out) {
  const StepState state = to_state(in[1]);
  if (state.overflow != 0) return;
  for (int64_t i = 0; i < size(in[0]); ++i) {
    const double gradient = in[0][i] / state.loss_scale + op.weight_decay * out[0][i];
    out[1][i] = op.beta1 * out[1][i] + (1 - op.beta1) * gradient;
    out[2][i] = op.beta2 * out[2][i] + (1 - op.beta2) * gradient * gradient;
    const double first = out[1][i] / (1 - std::pow(op.beta1, state.updates + 1));
    const double second = out[2][i] / (1 - std::pow(op.beta2, state.updates + 1));
    out[0][i] -= state.learning_rate * first / (std::sqrt(second) + op.epsilon);
  }
  if (out[3]) out[3].values = out[0].values;
}

void run(const op::MoveAverage& op, In in, Out out) {
  if (to_state(in[1]).overflow != 0) return;
  for (int64_t i = 0; i < size(in[0]); ++i) out[0][i] += op.momentum * (in[0][i] - out[0][i]);
}

void run(const op::FinishStep& op, In, Out out) {
  StepState state = to_state(out[0]);
  const bool clean = state.overflow == 0;
  state.overflow = 0;
  if (clean) ++state.updates;
  if (op.dynamic_scale && (!clean || ++state.clean_steps == op.growth_interval)) {
    state.loss_scale = std::clamp(state.loss_scale * (clean ? 2 : 0.5F), 1.0F, 0x1p24F);
    state.clean_steps = 0;
  }
  out[0] = to_tensor(state);
}

// The operators of int8 inference are not in the table. They have tests of their own.
void run(const op::Quantize& op, In, Out) { fail(Failure::internal, "{} has no reference", op.name); }
void run(const op::QuantizedConv& op, In, Out) { fail(Failure::internal, "{} has no reference", op.name); }

}  // namespace

HostTensors reference(const Op& op, const HostTensors& in, HostTensors out) {
  std::visit([&](const auto& which) { run(which, in, out); }, op);
  return out;
}

}  // namespace dpdemo::check
