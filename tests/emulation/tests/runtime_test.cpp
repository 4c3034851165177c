#include <dlfcn.h>
#include <sys/wait.h>

#include <atomic>
#include <cmath>
#include <functional>
#include <thread>

#include "tests/emulation/tests/fixture.h"

namespace dpdemo::emulation {
namespace {

using EmulatedMachine = Emulation;
using EmulatedMemory = Emulation;
using EmulatedStreams = Emulation;

TEST_F(EmulatedMachine, FollowsTheEnvironment) {
  const std::vector<std::pair<const char*, const char*>> variables = {
      {"DPDEMO_EMULATED_GPUS", "t4,h100"},
      {"CUDA_DEVICE_ORDER", "PCI_BUS_ID"},
      {"DPDEMO_EMULATED_MEMORY", "4096"},
      {"DPDEMO_EMULATED_LINK", "none"},
      {"DPDEMO_EMULATED_FAIL", "cudaSetDevice:1"}};
  for (const auto& [name, value] : variables) setenv(name, value, 1);
  reset();
  for (const auto& [name, value] : variables) unsetenv(name);
  cudaDeviceProp card;
  OK(cudaGetDeviceProperties(&card, 1));
  EXPECT_STREQ(card.name, "Emulated NVIDIA H100 80GB HBM3");
  EXPECT_EQ(card.major, 9);
  EXPECT_EQ(card.totalGlobalMem, 4096U);
  EXPECT_EQ(cudaDeviceEnablePeerAccess(1, 0), cudaErrorInvalidDevice);
  EXPECT_EQ(cudaSetDevice(1), cudaErrorUnknown);
  EXPECT_EQ(cudaSetDevice(2), cudaErrorInvalidDevice);
  EXPECT_NE(dlsym(RTLD_DEFAULT, "dpdemo_emulated"), nullptr);
}

TEST_F(EmulatedMachine, LeavesTheCountUnwrittenWithNoDriver) {
  reset({.gpus = {}});
  int count = 77;
  EXPECT_EQ(cudaGetDeviceCount(&count), cudaErrorInsufficientDriver);
  EXPECT_EQ(count, 77);
}

TEST_F(EmulatedMachine, KeepsTheCurrentDevicePerThread) {
  OK(cudaSetDevice(1));
  int device = -1;
  std::thread([&] { OK(cudaGetDevice(&device)); }).join();
  EXPECT_EQ(device, 0);
}

TEST_F(EmulatedMachine, CannotBeUsedAfterAFork) {
  OK(cudaSetDevice(0));
  const pid_t child = fork();
  if (child == 0) _exit(cudaSetDevice(0));
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), cudaErrorInitializationError);
}

TEST_F(EmulatedMachine, FailsTheChosenCall) {
  fail_call("cudaMalloc:2");
  void* data = nullptr;
  OK(cudaMalloc(&data, 8));
  EXPECT_FALSE(failure_injected());
  EXPECT_EQ(cudaMalloc(&data, 8), cudaErrorMemoryAllocation);
  EXPECT_TRUE(failure_injected());
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  OK(cudaGetLastError());
  fail_call("*:2");
  OK(cudaSetDevice(0));
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorUnknown);
}

TEST_F(EmulatedMachine, ListsLeaksAndNoticesStaleHandles) {
  cudaStream_t stream = new_stream();
  float* data = allocate(2);
  EXPECT_THAT(leaks(), testing::ElementsAre("8 bytes on device 0", "stream"));
  OK(cudaStreamDestroy(stream));
  OK(cudaFree(data));
  EXPECT_THAT(leaks(), testing::IsEmpty());
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaFree(data), cudaErrorInvalidValue);
  EXPECT_EQ(refusals(), 2);
}

TEST_F(EmulatedMemory, IsPoisonedAndHasACapacity) {
  reset({.memory = 1000});
  EXPECT_TRUE(std::isnan(download(allocate(200), 200).back()));
  size_t free = 0, total = 0;
  OK(cudaMemGetInfo(&free, &total));
  EXPECT_EQ(free, 200U);
  void* more = nullptr;
  EXPECT_EQ(cudaMalloc(&more, 201), cudaErrorMemoryAllocation);
  OK(cudaMalloc(&more, 200));
}

TEST_F(EmulatedMemory, CannotBeReadByTheHost) {
  const volatile float* data = upload<float>({1});
  EXPECT_DEATH(static_cast<void>(*data), "touched by the host");
}

TEST_F(EmulatedMemory, ChecksEveryCopy) {
  float* data = allocate(2);
  Floats host(3);
  EXPECT_EQ(cudaMemcpy(data, host.data(), 12, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpy(data, host.data(), 8, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
  OK(cudaSetDevice(1));
  EXPECT_EQ(cudaMemsetAsync(data, 0, 8, new_stream()), cudaErrorInvalidValue);
}

// On how many of seeds 0 and 1 a value written on one stream is missed by a read on another.
int stale_reads(const std::function<void(float*, cudaStream_t)>& write_for) {
  int stale = 0;
  for (const uint64_t seed : {0, 1}) {
    reset({.seed = seed});
    float* data = upload<float>({1, 1});
    cudaStream_t reader = new_stream();
    write_for(data, reader);
    copy_float(data + 1, data, reader);
    if (download(data, 2)[1] != 0) ++stale;
  }
  return stale;
}

TEST_F(EmulatedStreams, AreOrderedOnlyByEvents) {
  EXPECT_EQ(stale_reads([](float* data, cudaStream_t) { OK(cudaMemsetAsync(data, 0, 4, new_stream())); }), 1);
  EXPECT_EQ(stale_reads([](float* data, cudaStream_t reader) {
              cudaStream_t writer = new_stream();
              OK(cudaMemsetAsync(data, 0, 4, writer));
              order(writer, reader);
            }),
            0);
}

TEST_F(EmulatedStreams, WaitOnlyForRecordsAlreadyMade) {
  EXPECT_EQ(stale_reads([](float* data, cudaStream_t reader) {
              cudaStream_t writer = new_stream();
              cudaEvent_t event = new_event();
              OK(cudaStreamWaitEvent(reader, event));
              OK(cudaMemsetAsync(data, 0, 4, writer));
              OK(cudaEventRecord(event, writer));
            }),
            1);
}

TEST_F(EmulatedStreams, RaceTheLegacyStreamUnlessBlocking) {
  EXPECT_EQ(stale_reads([](float* data, cudaStream_t) { OK(cudaMemset(data, 0, 4)); }), 1);
  EXPECT_EQ(stale_reads([](float* data, cudaStream_t reader) {
              OK(cudaMemset(data, 0, 4));
              order(new_stream(cudaStreamDefault), reader);
            }),
            0);
}

TEST_F(EmulatedStreams, ReadPinnedMemoryLateAndPageableMemoryAtOnce) {
  float* data = allocate(2);
  float* pinned = nullptr;
  OK(cudaMallocHost(&pinned, 4));
  float pageable = *pinned = 1;
  cudaStream_t stream = new_stream();
  copy_float(data, pinned, stream);
  copy_float(data + 1, &pageable, stream);
  pageable = *pinned = 2;
  EXPECT_EQ(download(data, 2), (Floats{2, 1}));
}

TEST_F(EmulatedStreams, ProgressWhenPolledAndTimeOnlyFinishedEvents) {
  cudaStream_t stream = new_stream();
  cudaEvent_t start = new_event(), end = new_event();
  OK(cudaEventRecord(start, stream));
  OK(cudaMemsetAsync(allocate(1), 0, 4, stream));
  OK(cudaEventRecord(end, stream));
  float milliseconds = 0;
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, start, end), cudaErrorNotReady);
  EXPECT_EQ(cudaEventQuery(end), cudaErrorNotReady);
  OK(cudaEventQuery(end));
  OK(cudaEventElapsedTime(&milliseconds, start, end));
  EXPECT_GT(milliseconds, 0);
  cudaEvent_t untimed = new_event(cudaEventDisableTiming);
  OK(cudaEventRecord(untimed, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, start, untimed), cudaErrorInvalidResourceHandle);
  OK(cudaSetDevice(1));
  EXPECT_EQ(cudaEventRecord(new_event(), stream), cudaErrorInvalidResourceHandle);
}

TEST_F(EmulatedStreams, RunHostFunctionsUnaskedAndGoOnWhileOneBlocks) {
  struct Gate {
    std::atomic<bool> entered = false;
    std::atomic<bool> open = false;
    cudaError_t status = cudaSuccess;
  } gate;
  const auto wait_at_gate = [](void* argument) {
    Gate& shared = *static_cast<Gate*>(argument);
    shared.status = cudaSetDevice(0);
    shared.entered = true;
    while (!shared.open) std::this_thread::yield();
  };
  cudaStream_t blocked = new_stream(), other = new_stream();
  OK(cudaLaunchHostFunc(blocked, wait_at_gate, &gate));
  while (!gate.entered) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  OK(cudaMemsetAsync(allocate(1), 0, 4, other));
  OK(cudaStreamSynchronize(other));
  for (int i = 0; i < 3; ++i) EXPECT_EQ(cudaStreamQuery(blocked), cudaErrorNotReady);
  gate.open = true;
  OK(cudaStreamSynchronize(blocked));
  EXPECT_EQ(gate.status, cudaErrorNotPermitted);
}

class EmulatedCapture : public Emulation {
 protected:
  void SetUp() override {
    Emulation::SetUp();
    origin = new_stream();
    side = new_stream();
    data = upload<float>({1, 2});
  }
  void begin(cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal) {
    OK(cudaStreamBeginCapture(origin, mode));
  }
  cudaError_t end() { return cudaStreamEndCapture(origin, &graph); }

  cudaStream_t origin = nullptr, side = nullptr;
  float* data = nullptr;
  cudaGraph_t graph = nullptr;
};

TEST_F(EmulatedCapture, RunsNothingUntilTheGraphIsLaunched) {
  cudaEvent_t external = new_event(), internal = new_event();
  begin();
  order(origin, side);
  copy_float(data + 1, data, side);
  OK(cudaEventRecordWithFlags(external, side, cudaEventRecordExternal));
  OK(cudaEventRecord(internal, side));
  OK(cudaStreamWaitEvent(origin, internal));
  OK(cudaMemsetAsync(data, 0, 4, origin));
  OK(end());
  cudaGraphExec_t executable = nullptr;
  OK(cudaGraphInstantiate(&executable, graph));
  OK(cudaGraphDestroy(graph));
  EXPECT_EQ(download(data, 2), (Floats{1, 2}));
  OK(cudaGraphLaunch(executable, origin));
  EXPECT_EQ(cudaEventQuery(external), cudaErrorNotReady);
  EXPECT_EQ(cudaEventQuery(internal), cudaErrorCapturedEvent);
  EXPECT_EQ(download(data, 2), (Floats{0, 1}));
  OK(cudaGraphLaunch(executable, origin));
  EXPECT_EQ(download(data, 2), (Floats{0, 0}));
}

TEST_F(EmulatedCapture, NeedsEveryForkJoined) {
  begin();
  order(origin, side);
  copy_float(data + 1, data, side);
  EXPECT_EQ(end(), cudaErrorStreamCaptureUnjoined);
}

TEST_F(EmulatedCapture, IsSpoiltByCallsThatAGraphCannotHold) {
  EXPECT_EQ(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal), cudaErrorStreamCaptureUnsupported);
  cudaEvent_t outside = new_event();
  OK(cudaEventRecord(outside, side));
  void* more = nullptr;
  float pageable = 0;
  const std::vector<std::function<cudaError_t()>> calls = {
      [&] { return cudaMalloc(&more, 4); }, [&] { return cudaStreamQuery(origin); },
      [&] { return cudaDeviceSynchronize(); }, [&] { return cudaStreamWaitEvent(origin, outside); },
      [&] { return cudaMemcpyAsync(data, &pageable, 4, cudaMemcpyHostToDevice, origin); }};
  for (const auto& call : calls) {
    begin();
    EXPECT_NE(call(), cudaSuccess);
    EXPECT_EQ(end(), cudaErrorStreamCaptureInvalidated);
  }
}

TEST_F(EmulatedCapture, RestrictsOtherThreadsOnlyInGlobalMode) {
  for (const auto mode : {cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeGlobal}) {
    begin(mode);
    void* more = nullptr;
    std::thread([&] { cudaMalloc(&more, 4); }).join();
    EXPECT_EQ(end() == cudaSuccess, mode == cudaStreamCaptureModeThreadLocal);
  }
}

}  // namespace
}  // namespace dpdemo::emulation
