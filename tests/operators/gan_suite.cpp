// What the table cannot show of the GANs' operators: the statistics of their draws, and large tensors.
#include <algorithm>
#include <cmath>

#include "check/compare.h"
#include "check/runner.h"
#include "check/table.h"
#include "tests/operators/reference.h"
#include "tests/operators/suite.h"

namespace dpdemo {
namespace {

using namespace check;

constexpr int64_t samples = 4000;
constexpr int side = 32;

Operand keys(int64_t count) {
  return input({DType::u64, {count}}, [](int64_t i) { return static_cast<double>(i); });
}

Operand as_input(const HostTensor& tensor) { return input(tensor, repeating(tensor.values)); }

HostTensors draw(Runner& runner, double probability, int64_t channels, int64_t count = samples) {
  return runner.run({op::DrawAugmentation{7, side},
                     "",
                     {keys(count), input(floats({1}), constant(probability))},
                     {output(floats({count, 6})), output(floats({count, channels * channels})),
                      output(floats({count, channels}))}});
}

using OfRow = std::function<double(const double* row)>;

double mean_of(const HostTensor& tensor, const OfRow& value) {
  double sum = 0;
  for (int64_t row = 0; row < tensor.rows(); ++row) sum += value(&tensor.values[row * tensor.channels()]);
  return sum / static_cast<double>(tensor.rows());
}

// Both allow four standard errors.
void expect_share(const char* what, double expected, const HostTensor& tensor, const OfRow& holds) {
  EXPECT_NEAR(mean_of(tensor, holds), expected, 4 * std::sqrt(expected * (1 - expected) / tensor.rows()))
      << what;
}

void expect_deviation(const char* what, double expected, const HostTensor& tensor, const OfRow& value) {
  const double found = std::sqrt(mean_of(tensor, [&](const double* row) { return std::pow(value(row), 2); }));
  EXPECT_NEAR(found, expected, 4 * expected / std::sqrt(2 * tensor.rows())) << what;
}

double determinant(const double* g) { return g[0] * g[4] - g[1] * g[3]; }
double luma_factor(const double* c) { return c[0] + c[1] + c[2]; }
// The factor on (1, -1, 0), which has no luma.
double chroma_factor(const double* c) {
  return std::hypot(c[0] - c[1], c[3] - c[4], c[6] - c[7]) / std::sqrt(2);
}
bool is_one(double x) { return std::abs(x - 1) < 1e-5; }
bool only_blits(const double* g) {
  return std::all_of(g, g + 6, [](double x) { return x == std::rint(x); });
}

}  // namespace

TEST_P(Operators, NormalDrawsAreNormalAndIndependent) {
  const auto device = GetParam()({});
  const HostTensor x =
      Runner(*device).run({op::Random{}, "", {keys(samples)}, {output(floats({samples, 3}))}})[0];
  for (int i = 0; i < 3; ++i) {
    expect_deviation("deviation", 1, x, [i](const double* row) { return row[i]; });
    expect_share("above 1", 0.1587, x, [i](const double* row) { return row[i] > 1; });
    expect_share("below -2", 0.0228, x, [i](const double* row) { return row[i] < -2; });
    expect_share("same signs", 0.5, x, [i](const double* row) { return row[i] * row[(i + 1) % 3] > 0; });
  }
}

TEST_P(Operators, AugmentationsAreAsFrequentAndAsStrongAsInThePaper) {
  const auto device = GetParam()({});
  Runner runner(*device);
  const HostTensors half = draw(runner, 0.5, 3);
  expect_share("flipped", 0.25, half[0], [](const double* g) { return determinant(g) < 0; });
  expect_share("not zoomed", 0.5, half[0], [](const double* g) { return is_one(std::abs(determinant(g))); });
  expect_share("not turned freely", 0.5, half[0], [](const double* g) { return g[0] == 0 || g[1] == 0; });
  expect_share("a quarter turn at most", 0.125, half[0], [](const double* g) { return g[0] == 0; });
  expect_share("only blitted", 1 / 16.0, half[0], only_blits);
  expect_share("same brightness", 0.5, half[2], [](const double* offsets) { return offsets[0] == 0; });
  expect_share("same contrast", 0.5, half[1],
               [](const double* c) { return is_one(std::abs(luma_factor(c))); });
  expect_share("luma flipped", 0.25, half[1], [](const double* c) { return luma_factor(c) < 0; });
  expect_share("same hue", 0.5, half[1], [](const double* c) { return c[1] == c[2]; });
  expect_share("same saturation", 0.5, half[1],
               [](const double* c) { return is_one(chroma_factor(c) / std::abs(luma_factor(c))); });

  const HostTensors all = draw(runner, 1, 3);
  expect_deviation("zoom", 0.2, all[0],
                   [](const double* g) { return std::log2(std::abs(determinant(g))) / 2; });
  // With singular values z s and z / s, the squares of a matrix's entries sum to z^2 (s^2 + 1 / s^2).
  expect_deviation("stretch", 0.2, all[0], [](const double* g) {
    const double squares = g[0] * g[0] + g[1] * g[1] + g[3] * g[3] + g[4] * g[4];
    return std::acosh(std::fmax(squares / std::abs(2 * determinant(g)), 1)) / std::log(4);
  });
  expect_deviation("contrast", 0.5, all[1],
                   [](const double* c) { return std::log2(std::abs(luma_factor(c))); });
  expect_deviation("saturation", 1, all[1],
                   [](const double* c) { return std::log2(chroma_factor(c) / std::abs(luma_factor(c))); });
}

TEST_P(Operators, DrawnBlitsMoveWholePixelsUpToAnEighthOfTheImage) {
  const auto device = GetParam()({});
  Runner runner(*device);
  const HostTensor drawn = draw(runner, 0.5, 1, 800)[0];
  std::vector<double> blits;
  double furthest = 0;
  for (int64_t n = 0; n < drawn.rows(); ++n) {
    const double* g = &drawn.values[6 * n];
    if (!only_blits(g)) continue;
    blits.insert(blits.end(), g, g + 6);
    furthest = std::max({furthest, std::abs(g[2]), std::abs(g[5])});
  }
  ASSERT_EQ(furthest, side / 8.0);
  const int64_t count = std::ssize(blits) / 6;
  const TensorType images = floats({count, side, side, 1});
  const Case which{op::Warp{},
                   "",
                   {input(images, Table(Precision::fp32).uniform()),
                    input(floats({count, 6}), repeating(blits)), input(floats({count, 1}), constant(1))},
                   {output(images)}};
  EXPECT_EQ(find_mismatch(which, runner.run(which), reference(which), Oracle::exact), std::nullopt);
}

// All pixels are positive, so a product that the gather missed or repeated could not cancel out.
TEST_P(Operators, WarpsGradientIsItsAdjointUnderDrawnTransforms) {
  constexpr int64_t count = 40;
  const auto device = GetParam()({});
  Runner runner(*device);
  const HostTensors drawn = draw(runner, 1, 3, count);
  const TensorType images = floats({count, side, side, 3});
  Table table(Precision::fp32);
  const HostTensors given =
      initial_values({input(images, table.uniform(0, 1)), input(images, table.uniform(0, 1))});
  const auto warped = [&](const Op& op, const HostTensor& x) {
    return runner.run({op, "", {as_input(x), as_input(drawn[0]), as_input(drawn[1])}, {output(images)}})[0];
  };
  const HostTensor y = warped(op::Warp{}, given[0]);
  const HostTensor dx = warped(op::WarpGrad{}, given[1]);
  for (int64_t n = 0, i = 0; n < count; ++n) {
    double difference = 0;
    for (; i < (n + 1) * side * side * 3; ++i) difference += y[i] * given[1][i] - dx[i] * given[0][i];
    EXPECT_NEAR(difference, 0, 1e-4) << "sample " << n;
  }
}

// Added one after another in fp32, these sums would be several percent off.
TEST_P(Operators, SumsOfMillionsOfProductsStayAccurate) {
  const auto device = GetParam()({});
  const TensorType type = floats({1, 512, 512, 16});
  const Array a{type, device->allocate(type.bytes())};
  const std::span workspace(device->allocate(MiB), MiB);
  for (const int64_t outputs : {1, 16}) {
    const Array y{floats({outputs}), device->allocate(outputs * 4)};
    const Task task = device->prepare(op::SumProducts{}, {{a, Array{}}, {y}, workspace});
    device->write(a.data, std::as_bytes(std::span<const float>(std::vector(type.elements(), 0.1F))));
    task();
    std::vector<float> sums(outputs);
    device->read(std::as_writable_bytes(std::span(sums)), y.data);
    for (const float sum : sums) EXPECT_NEAR(sum * outputs / (0.1 * type.elements()), 1, 2e-6);
  }
}

}  // namespace dpdemo
