#include <algorithm>
#include <cmath>

#include "core/half.h"
#include "core/random.h"
#include "tests/emulation/tests/cudnn_problem.h"

namespace dpdemo::emulation {
namespace {

using EmulatedCudnn = Emulation;
using Tensors = std::array<Floats, 3>;  // x, w, y

// Small whole numbers, which every type holds and sums exactly.
Tensors whole_numbers(const CudnnProblem& problem) {
  Tensors tensors = {Floats(count(problem.x)), Floats(count(problem.w)), Floats(count(problem.y()))};
  uint64_t counter = 0;
  for (Floats& tensor : tensors) {
    for (float& value : tensor) value = static_cast<float>(random_bits(1, counter++) % 3) - 1;
  }
  return tensors;
}

size_t output_of(Pass pass) { return pass == Pass::forward ? 2 : pass == Pass::input_gradient ? 0 : 1; }

// The definition, one product at a time.
Floats expected(const CudnnProblem& problem, const Tensors& tensors) {
  const Sizes x = problem.x, w = problem.w, y = problem.y();
  const size_t out = output_of(problem.pass);
  Floats sums = tensors[out];
  for (float& sum : sums) sum = problem.beta == 0 ? 0 : sum * problem.beta;
  for (int64_t at_y = 0; at_y < std::ssize(tensors[2]); ++at_y) {
    const int64_t k = at_y % y[1], q = at_y / y[1] % y[3], p = at_y / y[1] / y[3] % y[2],
                  n = at_y / y[1] / y[3] / y[2];
    const int64_t per_filter = w[1] * w[2] * w[3], group = k / (w[0] / (x[1] / w[1]));
    for (int64_t i = 0; i < per_filter; ++i) {
      const int64_t row = p * problem.stride[0] - problem.padding[0] + i / w[1] / w[3];
      const int64_t column = q * problem.stride[1] - problem.padding[1] + i / w[1] % w[3];
      if (row < 0 || row >= x[2] || column < 0 || column >= x[3]) continue;
      const std::array at = {((n * x[2] + row) * x[3] + column) * x[1] + group * w[1] + i % w[1],
                             k * per_filter + i, at_y};
      sums[at[out]] += problem.alpha * tensors[(out + 1) % 3][at[(out + 1) % 3]] *
                       tensors[(out + 2) % 3][at[(out + 2) % 3]];
    }
  }
  return sums;
}

Floats run(const CudnnProblem& problem, const Tensors& tensors) {
  const std::vector<void*> pointers = {upload(tensors[0]), upload(tensors[1]), upload(tensors[2])};
  OK(problem.execute(pointers, allocate<char>(problem.workspace_bytes)));
  const size_t out = output_of(problem.pass);
  return download(static_cast<float*>(pointers[out]), tensors[out].size());
}

TEST_F(EmulatedCudnn, ComputesEachPassWithScalesAndInferredGroups) {
  for (const Pass pass : {Pass::forward, Pass::input_gradient, Pass::filter_gradient}) {
    for (const int64_t groups : {1, 2, 8}) {
      const int64_t filters = groups == 8 ? 8 : 16;  // depthwise has a loop of its own
      CudnnProblem problem{
          .pass = pass, .w = {filters, 8 / groups, 3, 2}, .alpha = 2, .beta = groups == 1 ? 0.0F : 3.0F};
      ASSERT_TRUE(problem.plan());
      Tensors tensors = whole_numbers(problem);
      if (problem.beta == 0) tensors[output_of(pass)].assign(tensors[output_of(pass)].size(), NAN);
      EXPECT_EQ(run(problem, tensors), expected(problem, tensors));
    }
  }
}

TEST_F(EmulatedCudnn, FusesBiasAndReluInSixteenBits) {
  CudnnProblem problem{.type = CUDNN_DATA_HALF, .bias_and_relu = true, .wanted = true};
  ASSERT_TRUE(problem.plan());
  const Tensors tensors = whole_numbers(problem);
  const auto narrow = [](const Floats& values) {
    std::vector<uint16_t> bits(values.size());
    std::transform(values.begin(), values.end(), bits.begin(), float_to_f16);
    return bits;
  };
  const Floats bias(tensors[0].begin(), tensors[0].begin() + 16);
  Floats sums = expected(problem, tensors);
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = std::max(0.0F, sums[i] + bias[i % 16]);
  auto* y = allocate<uint16_t>(sums.size());
  OK(problem.execute({upload(narrow(tensors[0])), upload(narrow(tensors[1])), y, upload(narrow(bias))},
                     allocate<char>(problem.workspace_bytes)));
  EXPECT_EQ(download(y, sums.size()), narrow(sums));
}

TEST_F(EmulatedCudnn, RoundsInputsOnlyForTensorCoreEngines) {
  for (const bool tensor_cores : {false, true}) {
    CudnnProblem problem{.w = {16, 8, 1, 1}, .padding = {0, 0}, .wanted = tensor_cores};
    ASSERT_TRUE(problem.plan());
    const Tensors tensors = {Floats(count(problem.x), 1 + 0x1p-15F), Floats(count(problem.w), 1),
                             Floats(count(problem.y()))};
    EXPECT_EQ(run(problem, tensors)[0], tensor_cores ? 8 : 8 + 0x1p-12F);
  }
}

TEST_F(EmulatedCudnn, VariesTheBitsOnlyOfNondeterministicEngines) {
  for (const bool varies : {false, true}) {
    CudnnProblem problem{
        .pass = Pass::filter_gradient, .note = CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, .wanted = varies};
    ASSERT_TRUE(problem.plan());
    Tensors tensors = whole_numbers(problem);
    for (size_t i = 0; i < tensors[0].size(); ++i) tensors[0][i] = std::exp(20 * random_uniform(2, i));
    EXPECT_EQ(run(problem, tensors) != run(problem, tensors), varies);
  }
}

TEST_F(EmulatedCudnn, PlansForTheCardOfTheHandle) {
  reset({.gpus = {"t4", "h100"}});
  CudnnProblem problem{.type = CUDNN_DATA_BFLOAT16, .wanted = true};
  EXPECT_FALSE(problem.plan());
  OK(cudaSetDevice(1));
  ASSERT_TRUE(problem.plan());
  OK(cudaSetDevice(0));
  EXPECT_EQ(problem.execute({allocate(1), allocate(1), allocate(1)}, nullptr), CUDNN_STATUS_EXECUTION_FAILED);
}

TEST_F(EmulatedCudnn, ChecksWhatPlanningDoesNot) {
  CudnnProblem problem{.wanted = true, .least_workspace = 16};
  ASSERT_TRUE(problem.plan());
  float *x = allocate(count(problem.x) + 1), *w = allocate(count(problem.w)),
        *y = allocate(count(problem.y()));
  char* workspace = upload(std::vector<char>(problem.workspace_bytes));
  OK(problem.execute({x, w, y}, workspace));
  EXPECT_NE(download(workspace, problem.workspace_bytes).back(), 0);
  EXPECT_EQ(problem.execute({x, w}, workspace), CUDNN_STATUS_BAD_PARAM);
  EXPECT_DEATH(problem.execute({x + 1, w, y}, workspace), "not aligned to 16");
  EXPECT_DEATH(problem.execute({x, w, y + 4}, workspace), "tensor 3 .* does not fit");
  EXPECT_DEATH(problem.execute({x, w, w}, workspace), "overlaps the output");
  EXPECT_DEATH(problem.execute({x, w, y}, workspace + 16), "workspace .* does not fit");
  problem.uids = {1, 1, 3, 4};
  ASSERT_TRUE(problem.plan());
  EXPECT_DEATH(problem.execute({x, w, y}, workspace), "two cuDNN tensors have UID 1");
}

}  // namespace
}  // namespace dpdemo::emulation
