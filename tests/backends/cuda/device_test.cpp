// Memory, streams, events and graphs. The emulation runs streams late and in a hostile order, so work that
// nothing orders gives wrong values for one seed or another.
#include <cuda_runtime_api.h>

#include <cmath>
#include <numeric>
#include <thread>

#include "core/step_state.h"
#include "tests/backends/cuda/helpers.h"

namespace dpdemo::cuda {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

using CudaDevice = EmulatedTest;

TEST_F(CudaDevice, AllocatesZeroedAlignedMemory) {
  const auto device = open_device({});
  const Array array{{DType::f32, {1001}}, device->allocate(4004)};
  const std::byte* pinned = device->allocate_host(77);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(array.data) % 256, 0);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(pinned) % 256, 0);
  EXPECT_THAT(read_floats(*device, array), Each(0.0F));
  EXPECT_THAT(std::vector(pinned, pinned + 77), Each(std::byte{0}));
  EXPECT_NE(device->allocate(0), nullptr);
}

TEST_F(CudaDevice, RunningOutOfMemoryLeavesItUsable) {
  emulation::reset({.memory = 64 * MiB});
  const auto device = open_device({});
  EXPECT_THAT([&] { device->allocate(65 * MiB); }, fails_with(Failure::memory, "65.0 MiB"));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_THAT(read_floats(*device, floats_on(*device, {1, 2})), ElementsAre(1, 2));
}

TEST_F(CudaDevice, KeepsToItsCardFromAnyThreadAndBesideAnother) {
  const auto second = open_device({.index = 1});
  const auto first = open_device({.index = 0});
  const Array sum = floats_on(*second, {1});
  const Task add = prepare_accumulate(*second, floats_on(*second, {2}), sum);
  floats_on(*first, {0});
  add();
  std::thread(add).join();
  EXPECT_THAT(read_floats(*second, sum), ElementsAre(5));
  EXPECT_GT(second->usage().peak_bytes, first->usage().peak_bytes);
}

TEST_F(CudaDevice, PreparingLaunchesTheKernel) {
  const auto device = open_device({});
  const Array sum = floats_on(*device, {1});
  device->prepare(op::Accumulate{}, {{floats_on(*device, {2})}, {sum}});
  EXPECT_THAT(read_floats(*device, sum), ElementsAre(3));
}

TEST_F(CudaDevice, RefusesAMisalignedOperand) {
  const auto device = open_device({});
  const Array x{{DType::f32, {8}}, device->allocate(64) + 4};
  EXPECT_THAT(
      [&] {
        device->prepare(op::Accumulate{}, {{x}, {x}});
      },
      fails_with(Failure::internal, "aligned"));
}

TEST_F(CudaDevice, SendsInt8ToTheCpu) {
  const auto device = open_device({});
  for (const Op& op : {Op(op::Quantize{}), Op(op::QuantizedConv{})}) {
    EXPECT_THAT([&] { device->prepare(op, {}); }, fails_with(Failure::input, "--backend cpu"));
  }
}

TEST_F(CudaDevice, WritingWaitsForEveryStream) {
  for (const uint64_t seed : {0, 1, 2, 3}) {
    emulation::reset({.seed = seed});
    const auto device = open_device({});
    const Array x = floats_on(*device, {1});
    device->copy(x.data, device->allocate_host(4), 4, Direction::to_device, Stream::input);
    write_floats(*device, x, {9});
    EXPECT_THAT(read_floats(*device, x), ElementsAre(9));
  }
}

// A number goes up on the input stream, is added on the compute stream, and comes down on the link stream.
class Relay {
 public:
  Relay(Device& device, EventUse use)
      : device_(device),
        host_(reinterpret_cast<float*>(device.allocate_host(8))),
        x_(floats_on(device, {0})),
        sum_(floats_on(device, {0})),
        add_(prepare_accumulate(device, x_, sum_)),
        event_(device.make_event(use)) {}

  void enqueue() {
    order(Stream::compute, Stream::input);
    device_.copy(x_.data, reinterpret_cast<std::byte*>(host_), 4, Direction::to_device, Stream::input);
    order(Stream::input, Stream::compute);
    add_();
    order(Stream::compute, Stream::link);
    device_.copy(reinterpret_cast<std::byte*>(host_ + 1), sum_.data, 4, Direction::to_host, Stream::link);
    order(Stream::link, Stream::compute);
  }

  float& input() { return host_[0]; }
  float sum() const { return host_[1]; }

 private:
  void order(Stream first, Stream then) {
    event_->record(first);
    event_->hold(then);
  }

  Device& device_;
  float* host_;  // the input, then the sum
  Array x_;
  Array sum_;
  Task add_;
  std::unique_ptr<Event> event_;
};

void expect_relay_works(bool cuda_graph, EventUse use, uint64_t seed) {
  SCOPED_TRACE(fmt::format("graph {}, timing {}, seed {}", cuda_graph, use == EventUse::timing, seed));
  emulation::reset({.seed = seed});
  {
    const auto device = open_device({.cuda_graph = cuda_graph});
    Relay relay(*device, use);
    int enqueued = 0;
    const Task step = device->capture([&] {
      relay.enqueue();
      ++enqueued;
    });
    const auto done = device->make_event(EventUse::ordering);
    float expected = 0;
    for (const float value : {1, 10, 100}) {
      relay.input() = value;
      step();
      done->record(Stream::compute);
      done->wait();
      EXPECT_EQ(relay.sum(), expected += value);
    }
    EXPECT_EQ(enqueued, cuda_graph ? 1 : 3);
  }
  expect_clean_machine();
}

TEST_F(CudaDevice, EventsOrderStreamsWithAndWithoutAGraph) {
  for (const bool cuda_graph : {false, true}) {
    for (const EventUse use : {EventUse::ordering, EventUse::timing}) {
      for (uint64_t seed = 0; seed < 6; ++seed) expect_relay_works(cuda_graph, use, seed);
    }
  }
}

TEST_F(CudaDevice, TimingEventsWorkInsideAGraph) {
  const auto device = open_device({});
  Relay relay(*device, EventUse::ordering);
  const auto start = device->make_event(EventUse::timing);
  const auto stop = device->make_event(EventUse::timing);
  const Task step = device->capture([&] {
    start->record(Stream::compute);
    relay.enqueue();
    stop->record(Stream::compute);
  });
  relay.input() = 1;
  for (const float expected : {1, 2}) {
    step();
    stop->wait();
    EXPECT_EQ(relay.sum(), expected);
    EXPECT_GT(stop->seconds_since(*start), 0);
  }
}

TEST_F(CudaDevice, AGraphSeesANewLearningRate) {
  const auto device = open_device({});
  const Array gradient = floats_on(*device, {1});
  const Array weight = floats_on(*device, {0});
  const Array state{{DType::u8, {sizeof(StepState)}}, device->allocate(sizeof(StepState))};
  const Task step = device->capture(device->prepare(op::Sgd{}, {{gradient, state}, {weight, {}, {}}}));
  write_floats(*device, weight, {0});
  for (const float rate : {1, 10}) {
    const StepState values{.learning_rate = rate};
    device->write(state.data, std::as_bytes(std::span(&values, 1)));
    step();
  }
  EXPECT_THAT(read_floats(*device, weight), ElementsAre(-11));
}

TEST_F(CudaDevice, ACaptureThatThrowsLeavesItUsable) {
  const auto device = open_device({});
  const Array sum = floats_on(*device, {0});
  const Task add = prepare_accumulate(*device, floats_on(*device, {1}), sum);
  const Task broken = [&] {
    add();
    fail(Failure::input, "on purpose");
  };
  EXPECT_THAT([&] { device->capture(broken); }, fails_with(Failure::input, "on purpose"));
  device->capture(add)();
  EXPECT_THAT(read_floats(*device, sum), ElementsAre(1));
}

TEST_F(CudaDevice, TasksAndEventsMayBeDestroyedAfterIt) {
  Task conv, graph;
  std::unique_ptr<Event> event;
  const auto device = open_device({.deterministic = true});
  conv = device->prepare(op::Conv{}, SmallConv(*device).operands);
  graph = device->capture(conv);
  event = device->make_event(EventUse::timing);
  graph();
}

// As a transformer's heads are at a large batch. Each matrix here is a single number.
TEST_F(CudaDevice, MultipliesMoreMatricesThanAGridHasRoomFor) {
  constexpr int64_t count = 70'001;
  std::vector<float> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  const auto device = open_device({});
  const auto matrices = [&](const std::vector<float>& values) {
    return floats_on(*device, values, {count, 1, 1});
  };
  const Operands operands{{matrices(numbers), matrices(std::vector(count, 4.0F))},
                          {matrices(std::vector(count, NAN))},
                          {device->allocate(MiB), MiB}};
  device->prepare(op::BatchedMatMul{.scale = 0.25F}, operands)();
  EXPECT_TRUE(read_floats(*device, operands.out[0]) == numbers);
}

TEST_F(CudaDevice, UsageIsTheProcessesOwnAndRemembersThrottling) {
  emulation::reset({.throttle = emulation::Throttle::heat});
  const auto device = open_device({});
  device->allocate(10 * MiB);
  const DeviceUsage usage = device->usage();
  EXPECT_EQ(usage.peak_bytes, 10 * MiB);
  EXPECT_THAT(usage.peak_source, HasSubstr("NVML"));
  EXPECT_THAT(usage.throttled, ElementsAre("heat"));
  emulation::fail_call("nvmlDeviceGetHandleByPciBusId_v2:2");  // so this time NVML tells of no throttling
  EXPECT_THAT(device->usage().throttled, ElementsAre("heat"));
}

TEST_F(CudaDevice, UsageSaysWhenItCountsTheWholeCard) {
  emulation::reset(
      {.throttle = emulation::Throttle::power, .fail = "nvmlDeviceGetComputeRunningProcesses_v3"});
  const auto device = open_device({});
  device->allocate(10 * MiB);
  const DeviceUsage usage = device->usage();
  EXPECT_GE(usage.peak_bytes, 10 * MiB);
  EXPECT_THAT(usage.peak_source, HasSubstr("all processes"));
  EXPECT_THAT(usage.throttled, ElementsAre("power"));
}

}  // namespace
}  // namespace dpdemo::cuda
