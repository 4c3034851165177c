#include "tests/backends/cuda/helpers.h"

#include <unistd.h>

#include <cstdlib>

#include "links/world.h"

namespace dpdemo::cuda {

// A hang must fail soon. Ranks are ended by their watch, and anything else by the alarm, which kills the
// program. The sweeps over every call start it anew for each run.
constexpr double stall_seconds = 20;

void restart_time_limit() { alarm(60); }

void EmulatedTest::SetUp() {
  restart_time_limit();
  std::string folder = testing::TempDir() + "dpdemo-cache-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  cache = folder;
  setenv("XDG_CACHE_HOME", folder.c_str(), 1);
  for (const char* name :
       {"NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_NVLS_ENABLE", "NCCL_HOSTID", "NCCL_RUNTIME_CONNECT"})
    unsetenv(name);
  emulation::reset({});
}

void EmulatedTest::TearDown() {
  expect_clean_machine();
  std::filesystem::remove_all(cache);
  alarm(0);
}

void expect_clean_machine() {
  EXPECT_THAT(emulation::leaks(), testing::IsEmpty());
  EXPECT_EQ(emulation::refusals(), 0);
}

void on_ranks(int count, const emulation::Settings& settings, const std::function<void(Link& host)>& body) {
  restart_time_limit();
  const std::vector<std::string> verdicts =
      world().run({count, stall_seconds}, [&](const Rank& /*rank*/, Link& host) {
        emulation::reset(settings);
        body(host);
        expect_clean_machine();
        return testing::Test::HasFailure() ? "failed" : "passed";
      });
  EXPECT_THAT(verdicts, testing::Each("passed"));
}

testing::Matcher<std::function<void()>> fails_with(Failure kind, const std::string& text) {
  return testing::Throws<Error>(testing::AllOf(testing::Property(&Error::kind, kind),
                                               testing::Property(&Error::what, testing::HasSubstr(text))));
}

Array floats_on(Device& device, const std::vector<float>& values, Shape shape) {
  if (shape.empty()) shape = {std::ssize(values)};
  Array array{{DType::f32, shape}};
  array.data = device.allocate(array.bytes());
  write_floats(device, array, values);
  return array;
}

void write_floats(Device& device, const Array& to, const std::vector<float>& values) {
  device.write(to.data, std::as_bytes(std::span(values)));
}

std::vector<float> read_floats(Device& device, const Array& from) {
  std::vector<float> values(from.elements());
  device.read(std::as_writable_bytes(std::span(values)), from.data);
  return values;
}

Task prepare_accumulate(Device& device, const Array& x, const Array& sum) {
  const std::vector<float> before = read_floats(device, sum);
  Task task = device.prepare(op::Accumulate{}, {{x}, {sum}});
  write_floats(device, sum, before);
  return task;
}

SmallConv::SmallConv(Device& device, int64_t workspace_bytes)
    : operands{{floats_on(device, std::vector(2 * 4 * 4 * 8, 1.0F), {2, 4, 4, 8}),
                floats_on(device, std::vector(8 * 3 * 3 * 8, 1.0F), {8, 3, 3, 8})},
               {floats_on(device, {}, {2, 2, 2, 8})},
               {device.allocate(workspace_bytes), static_cast<size_t>(workspace_bytes)}} {}

}  // namespace dpdemo::cuda
