// What the operator table does not reach: garbage, workspaces of any size, and very large tensors.
#include "kernels/kernels.h"

#include <gmock/gmock.h>

#include "backends/cuda/memory.h"
#include "core/half.h"
#include "tests/emulation/emulation.h"

namespace dpdemo::kernels {
namespace {

using cuda::check;
using testing::Each;
using testing::ElementsAre;

// Zeroed. Everything here runs on stream 0, so the plain copies are in order with the kernels.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count)
      : count_(count), memory_(cuda::allocate_on_card(count * int64_t{sizeof(T)})) {
    check(cudaMemset(get(), 0, count * sizeof(T)), "cudaMemset");
  }
  explicit Buffer(const std::vector<T>& values) : Buffer(std::ssize(values)) { write(0, values); }

  T* get() const { return static_cast<T*>(memory_.get()); }
  Data data() const { return {static_cast<std::byte*>(memory_.get())}; }

  void write(int64_t at, const std::vector<T>& values) {
    check(cudaMemcpy(get() + at, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice),
          "cudaMemcpy");
  }
  std::vector<T> read(int64_t at, int64_t count) const {
    std::vector<T> values(count);
    check(cudaMemcpy(values.data(), get() + at, count * sizeof(T), cudaMemcpyDeviceToHost), "cudaMemcpy");
    return values;
  }
  std::vector<T> read() const { return read(0, count_); }

 private:
  int64_t count_;
  cuda::DeviceMemory memory_;
};

void launched(cudaError_t status) { check(status, "the launch"); }

class Kernels : public testing::Test {
 protected:
  void SetUp() override { emulation::reset({}); }

  const Queue no_workspace{.multiprocessors = 132};
};

TEST_F(Kernels, ALabelThatNamesNoClassGivesANanLoss) {
  const Buffer<float> logits(20), dlogits(20), loss(1), dloss(std::vector{1.0F});
  for (const int32_t label : {-1, 10, INT32_MAX, INT32_MIN}) {
    const Buffer<int32_t> labels(std::vector{3, label});
    const Matrix matrix{DType::f32, 2, 10};
    launched(cross_entropy(no_workspace, matrix, logits.data(), labels.get(), loss.get(), 1));
    launched(cross_entropy_grad(no_workspace, matrix, logits.data(), labels.get(), dloss.get(),
                                dlogits.data(), 1));
    EXPECT_THAT(loss.read(), ElementsAre(testing::IsNan()));
    EXPECT_THAT(dlogits.read(10, 10), Each(testing::FloatEq(0.1F)));
  }
}

TEST_F(Kernels, AChoiceOutsideTheWindowSendsTheGradientNowhere) {
  const Buffer<float> dy(std::vector(8, 1.0F));
  const Buffer<uint8_t> choice(std::vector<uint8_t>{4, 5, 16, 100, 127, 128, 254, 255});
  const Buffer<float> dx(std::vector(32, 7.0F));
  launched(max_pool_grad(no_workspace, {DType::f32, 1, 8, 2, 2, 1, 1}, {{2, 2, 0}, {2, 2, 0}}, dy.data(),
                         choice.get(), dx.data()));
  EXPECT_THAT(dx.read(), Each(0.0F));
}

TEST_F(Kernels, AnEmptyTensorLaunchesNothing) {
  EXPECT_EQ(add(no_workspace, DType::f32, 0, {}, {}, {}), cudaSuccess);
}

// Sums of small whole numbers are exact, whatever their order. The emulation guards the workspace's end.
TEST_F(Kernels, SumsAreRightWithAWorkspaceOfAnySize) {
  constexpr int rows = 40'000;
  constexpr int channels = 20;
  std::vector<float> values(rows * channels);
  std::vector<float> expected(channels);
  for (size_t i = 0; i < values.size(); ++i) expected[i % channels] += values[i] = random_bits(1, i) % 9;
  const Buffer<float> dy(values);
  for (const int64_t bytes : {0, 79, 160, 1000, 1 << 20}) {
    const Buffer<std::byte> workspace(bytes);
    const Buffer<float> dbias(channels);
    launched(bias_act_grad({nullptr, 132, workspace.get(), bytes}, {DType::f32, rows, channels}, dy.data(),
                           nullptr, {}, dbias.get()));
    EXPECT_EQ(dbias.read(), expected) << bytes << " bytes";
    const Buffer<float> sums(channels);
    launched(sum_products({nullptr, 132, workspace.get(), bytes},
                          {dy.data(), DType::f32, {1, rows, channels}}, {},
                          {sums.data(), DType::f32, {1, 1, channels}}, 1));
    EXPECT_EQ(sums.read(), expected) << bytes << " bytes";
  }
}

TEST_F(Kernels, SumsGiveTheSameBitsInAnyOrderOfThreadsAndBlocks) {
  constexpr int rows = 10'000;
  constexpr int channels = 16;
  std::vector<float> values(rows * channels);
  for (size_t i = 0; i < values.size(); ++i) values[i] = random_uniform(2, i);
  const auto moments_with = [&](uint64_t seed) {
    emulation::reset({.seed = seed});
    const Buffer<float> x(values), moments(2 * channels), share(2 * channels);
    const Buffer<std::byte> workspace(1 << 20);
    launched(batch_moments({nullptr, 132, workspace.get(), 1 << 20}, {DType::f32, rows, channels}, x.data(),
                           moments.get(), share.get(), 1));
    const Buffer<float> squares(1);
    const Broadcast all{x.data(), DType::f32, {1, rows, channels}};
    launched(sum_products({nullptr, 132, workspace.get(), 1 << 20}, all, all,
                          {squares.data(), DType::f32, {1, 1, 1}}, 1));
    std::vector<float> results = moments.read();
    results.insert(results.begin(), squares.read()[0]);
    return results;
  };
  const std::vector<float> first = moments_with(0);
  EXPECT_NEAR(first.back(), 1 / 12.0, 0.005);
  for (const uint64_t seed : {1, 2, 3}) EXPECT_EQ(moments_with(seed), first);
}

// ---- Past 2^31 elements ----
// The kernels find their elements in seven ways, and there is a test for each. One tensor takes 4 GiB.

class SlowKernels : public Kernels {
 protected:
  static constexpr int64_t count = (int64_t{1} << 31) + (1 << 20);

  static std::vector<uint16_t> eight(float value) { return std::vector(8, float_to_bf16(value)); }
};

TEST_F(SlowKernels, FlatBuffersGoPastTwoToThe31) {
  Buffer<uint16_t> x(count + 3);
  x.write(count - 5, eight(3));  // in the last whole pack and in the part after it
  launched(add(no_workspace, DType::bf16, count + 3, x.data(), x.data(), x.data()));
  EXPECT_EQ(x.read(count - 5, 8), eight(6));
}

TEST_F(SlowKernels, ColumnsGoPastTwoToThe31) {
  const Matrix matrix{DType::bf16, count / 256, 256};
  Buffer<uint16_t> x(count);
  const Buffer<uint8_t> mask(count / 8);
  const Buffer<float> bias(std::vector(256, -1.0F)), sums(256);
  x.write(count - 8, eight(3));
  launched(bias_act(no_workspace, matrix, x.data(), bias.get(), x.data(), mask.get(), true));
  EXPECT_EQ(x.read(count - 8, 8), eight(2));
  EXPECT_THAT(mask.read(count / 8 - 2, 2), ElementsAre(0, 0xff));
  launched(bias_act_grad(no_workspace, matrix, x.data(), mask.get(), {}, sums.get()));
  EXPECT_THAT(sums.read(247, 2), ElementsAre(0, 2));
}

TEST_F(SlowKernels, ImagesGoPastTwoToThe31) {
  const Pooling pooling{DType::bf16, count / (16 * 16 * 8), 8, 16, 16, 1, 1};
  const Window window{{16, 16, 0}, {16, 16, 0}};
  const int64_t pooled = pooling.images * 8;
  Buffer<uint16_t> x(count);
  Buffer<uint16_t> y(pooled);
  const Buffer<uint8_t> choice(pooled);
  x.write(count - 8, eight(3));
  launched(max_pool(no_workspace, pooling, window, x.data(), y.data(), choice.get()));
  EXPECT_EQ(y.read(pooled - 8, 8), eight(3));
  y.write(pooled - 8, eight(5));
  launched(max_pool_grad(no_workspace, pooling, window, y.data(), choice.get(), x.data()));
  EXPECT_EQ(x.read(count - 8, 8), eight(5));
}

TEST_F(SlowKernels, BroadcastsGoPastTwoToThe31) {
  Buffer<uint16_t> x(count);
  const Buffer<float> factors(std::vector{5.0F, 2.0F}), sums(2);
  const Broadcast all{x.data(), DType::bf16, {2, count / 128, 64}};
  x.write(count - 8, eight(3));
  launched(multiply_add(no_workspace, all, {factors.data(), DType::f32, {2, 1, 1}}, {}, all, 1, 0));
  launched(sum_products(no_workspace, all, {}, {sums.data(), DType::f32, {2, 1, 1}}, 1));
  EXPECT_THAT(sums.read(), ElementsAre(0, 48));
}

// Single elements, backwards, from both sides of 2^31.
TEST_F(SlowKernels, SelectionsGoPastTwoToThe31) {
  Buffer<uint16_t> x(count);
  const Buffer<uint16_t> y(16);
  const op::Selection ends{count - 1, {{2, 8 - count}, {8, -1}}};
  x.write(count - 8, eight(3));
  x.write(0, eight(5));
  launched(gather(no_workspace, DType::bf16, ends, x.data(), y.data()));
  EXPECT_EQ(y.read(0, 8), eight(3));
  EXPECT_EQ(y.read(8, 8), eight(5));
  launched(scatter(no_workspace, DType::bf16, ends, y.data(), x.data(), /*adds=*/true));
  EXPECT_EQ(x.read(count - 8, 8), eight(6));
}

TEST_F(SlowKernels, RowsGoPastTwoToThe31) {
  constexpr int channels = 1 << 16;
  Buffer<uint16_t> x(count);
  x.write(count - 8, eight(200));
  launched(softmax(no_workspace, {DType::bf16, count / channels, channels}, x.data(), x.data()));
  EXPECT_EQ(x.read(count - 8, 8), eight(0.125F));
}

TEST_F(SlowKernels, LogitsGoPastTwoToThe31) {
  constexpr int classes = 1 << 16;
  const Matrix matrix{DType::bf16, count / classes, classes};
  Buffer<uint16_t> logits(count);
  const Buffer<int32_t> labels(matrix.rows);
  const Buffer<float> loss(1);
  logits.write(count - 8, eight(0x1p30F));  // the last row's loss dwarfs the others'
  launched(cross_entropy(no_workspace, matrix, logits.data(), labels.get(), loss.get(), 0x1p-30F));
  EXPECT_NEAR(loss.read()[0], 1, 0.001);
}

}  // namespace
}  // namespace dpdemo::kernels
