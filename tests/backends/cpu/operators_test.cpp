// The operator table on the CPU, and again with what changes how the CPU divides the work: more threads, and
// less workspace.
#include <gmock/gmock.h>
#include <sched.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/winograd.h"
#include "check/compare.h"
#include "check/runner.h"
#include "check/table.h"
#include "core/error.h"
#include "core/random.h"
#include "tests/operators/reference.h"
#include "tests/operators/suite.h"

namespace dpdemo {

INSTANTIATE_TEST_SUITE_P(Cpu, Operators, testing::Values(open_cpu_device));

namespace {

using namespace check;

// Cores are used twice where there are too few.
std::unique_ptr<Device> open_with_threads(size_t threads) {
  cpu_set_t allowed;
  expect(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "the process may run somewhere");
  DeviceOptions options;
  for (int core = 0; options.cores.size() < threads; core = (core + 1) % CPU_SETSIZE) {
    if (CPU_ISSET(core, &allowed)) options.cores.push_back(core);
  }
  return open_cpu_device(options);
}

void expect_correct(const Case& which, const HostTensors& actual, const HostTensors& expected) {
  const auto mismatch = find_mismatch(which, actual, expected, Oracle::exact);
  if (mismatch) ADD_FAILURE() << to_string(which) << ": " << *mismatch;
}

bool same_bits(const HostTensor& a, const HostTensor& b) {
  return std::ranges::equal(a.values, b.values, {}, std::bit_cast<uint64_t, double>,
                            std::bit_cast<uint64_t, double>);
}

class CpuWork : public testing::TestWithParam<Precision> {};

TEST_P(CpuWork, IsRightAndRepeatsExactlyOnThreeThreads) {
  const auto device = open_with_threads(3);
  Runner runner(*device, 2 * MiB);
  for (const Case& which : operator_cases(GetParam())) {
    const HostTensors first = runner.run(which);
    expect_correct(which, first, reference(which));
    EXPECT_TRUE(std::ranges::equal(first, runner.run(which), same_bits)) << to_string(which);
  }
}

// From the top down, this narrows Winograd's slices and blocks, falls back to oneDNN, and cuts its chunks
// down to one image on one thread.
TEST_P(CpuWork, AdaptsToASmallWorkspaceOrSaysThatItCannot) {
  const auto device = open_with_threads(2);
  std::vector<Runner> runners;
  for (const int64_t size : {1024, 256, 128, 48, 16, 4}) runners.emplace_back(*device, size * KiB);

  for (const Case& which : operator_cases(GetParam())) {
    const std::string_view name = name_of(which.op);
    const bool has_scratch =
        name.starts_with("conv") || name.starts_with("batch") || name == "matmul" || name == "resample";
    if (!has_scratch) continue;
    const HostTensors expected = reference(which);
    for (Runner& runner : runners) {
      try {
        expect_correct(which, runner.run(which), expected);
      } catch (const Error& error) {
        SCOPED_TRACE(to_string(which));
        EXPECT_EQ(error.kind(), Failure::memory);
        EXPECT_THAT(error.what(), testing::HasSubstr("--workspace"));
        EXPECT_NE(&runner, &runners.front()) << "the largest workspace is enough for every case";
        EXPECT_NE(name, "matmul") << "a product can always use smaller blocks";
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, CpuWork, testing::Values(Precision::fp32, Precision::fp16, Precision::bf16),
                         [](const auto& test) { return std::string(name_of(test.param)); });

TEST(CpuWorkspace, TooSmallAOneIsFoundBeforeAnythingRuns) {
  const auto device = open_cpu_device({});
  const Array x{{DType::f16, {2, 64, 64, 8}}, device->allocate(MiB)};
  const Array w{{DType::f16, {8, 3, 3, 8}}, device->allocate(MiB)};
  const std::span workspace(device->allocate(MiB), 200 * KiB);  // one image in and out is 256 KiB in fp32
  EXPECT_THAT(
      [&] {
        device->prepare(op::Conv{{.padding = 1}}, {{x, w}, {x}, workspace});
      },
      testing::ThrowsMessage<Error>(testing::HasSubstr("KiB. Raise --workspace")));
}

// An imported network may have a convolution of any shape.
class CpuConvolutions : public testing::Test {
 protected:
  // All three passes of a convolution of `x` with `w`.
  void expect_right_convolution(const Shape& x, const Shape& w, const op::Slide& slide) {
    for (const Precision precision : {Precision::fp32, Precision::bf16}) {
      Table table(precision);
      const TensorType images = table.activations(x);
      const TensorType filter = table.activations(w);
      const TensorType results = slide.over(images, {static_cast<int>(w[1]), static_cast<int>(w[2])}, w[0]);
      const auto pass = [&](const Op& op, const TensorType& a, const TensorType& b, const TensorType& result,
                            int64_t terms) {
        const Case which{op,
                         to_string(slide),
                         {input(a, table.uniform()), input(b, table.uniform())},
                         {output(result, {.absolute = 1e-5 * std::sqrt(terms)})}};  // Winograd may run
        expect_correct(which, runner_.run(which), reference(which));
      };
      pass(op::Conv{slide}, images, filter, results, filter.elements() / w[0]);
      pass(op::ConvInputGrad{slide}, results, filter, images, filter.elements() / w[3]);
      pass(op::ConvWeightGrad{slide}, images, results, filter, results.rows());
    }
  }

 private:
  std::unique_ptr<Device> device_ = open_cpu_device({});
  Runner runner_{*device_};
};

using SlowCpuConvolutions = CpuConvolutions;

TEST_F(CpuConvolutions, AvoidOneDnnsFaults) {
  // With native bf16.
  expect_right_convolution({1, 7, 33, 24}, {20, 1, 7, 24}, {.padding = {0, 6}, .dilation = 2});
  expect_right_convolution({2, 1, 1, 24}, {20, 3, 3, 24}, {.stride = 2, .padding = 1});
  // With AVX2 alone.
  expect_right_convolution({1, 14, 6, 3}, {2, 1, 1, 3}, {.stride = 2});
}

// oneDNN has different code for many kinds of shape, and for each version and processor.
TEST_F(SlowCpuConvolutions, AreRightInRandomShapes) {
  uint64_t draws = 0;
  const auto pick = [&](std::initializer_list<int> from) {
    return from.begin()[random_bits(0, draws++) % from.size()];
  };
  const auto pair = [&](std::initializer_list<int> from) {
    return pick({0, 1}) == 0 ? op::Pair(pick(from)) : op::Pair{pick(from), pick(from)};
  };
  for (int done = 0; done < 1000;) {
    const int64_t groups = pick({1, 1, 1, 2, 3, 8});
    const op::Pair size = pair({1, 1, 2, 3, 3, 4, 5, 7});
    const Shape w{groups * pick({1, 2, 4, 8, 16, 20, 32}), size.h, size.w,
                  pick({1, 2, 3, 4, 6, 8, 12, 16, 20, 32})};
    const Shape x{pick({1, 2}), pick({1, 2, 4, 7, 14, 28}), pick({1, 2, 3, 6, 7, 14, 33, 65}), groups * w[3]};
    const op::Slide slide{pair({1, 1, 2, 2, 3, 4}), pair({0, 0, 1, 2, 3}), pair({1, 1, 1, 2, 3, 6})};
    if (x[1] + 2 * slide.padding.h < slide.reach(1, size.h)) continue;
    if (x[2] + 2 * slide.padding.w < slide.reach(2, size.w)) continue;
    const int64_t results = slide.over(floats(x), size, w[0]).elements();
    if (results > 100'000 || floats(x).elements() > 100'000 || results * w[1] * w[2] * w[3] > 1'500'000)
      continue;
    expect_right_convolution(x, w, slide);
    ++done;
  }
}

// The table's tolerance would also let the usual interpolation points through, which reach 1.5e-6 here.
void expect_small_error(const Shape& in, int64_t side, op::Slide slide) {
  Table table(Precision::fp32);
  const TensorType images = floats(in);
  const TensorType filter = floats({64, side, side, 64});
  const TensorType results = floats({in[0], 12, 12, 64});
  const Operand x = input(images, table.uniform());
  const Operand w = input(filter, table.uniform());
  const Operand dy = input(results, table.uniform());
  const auto device = open_cpu_device({});
  Runner runner(*device);
  for (const Case& which : {Case{op::Conv{slide}, "", {x, w}, {output(results)}},
                            Case{op::ConvInputGrad{slide}, "", {dy, w}, {output(images)}},
                            Case{op::ConvWeightGrad{slide}, "", {x, dy}, {output(filter)}}}) {
    const HostTensor actual = runner.run(which)[0];
    const HostTensor expected = reference(which)[0];
    double error = 0;
    double size = 0;
    for (int64_t i = 0; i < expected.elements(); ++i) {
      error += std::pow(actual[i] - expected[i], 2);
      size += std::pow(expected[i], 2);
    }
    EXPECT_LT(std::sqrt(error / size), 1e-6) << to_string(which);
  }
}

TEST(CpuWinograd, IsAllowedItsLargerErrorOnlyWhereItRuns) {
  for (const Case& which : operator_cases(Precision::fp32)) {
    const std::optional<ConvolutionOp> conv = as_convolution(which.op);
    if (!conv) continue;
    const auto array = [&](op::Slot operand) { return Array{*which[operand].type}; };
    EXPECT_EQ(which.note.find("Winograd") != std::string::npos,
              cpu::suits_winograd({conv->slide, conv->pass, array(conv->x), array(conv->w), array(conv->y)}))
        << to_string(which);
  }
}

TEST(CpuWinograd, StaysWithinAFewTimesTheErrorOfADirectSum) {
  expect_small_error({2, 12, 12, 64}, 3, {.padding = 1});
  expect_small_error({2, 24, 24, 64}, 4, {.stride = 2, .padding = 1});
}

}  // namespace
}  // namespace dpdemo
