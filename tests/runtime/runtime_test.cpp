#include <gmock/gmock.h>

#include "core/error.h"
#include "core/text.h"
#include "core/units.h"
#include "runtime/host.h"
#include "tests/support/program.h"

namespace dpdemo::test {
namespace {

using testing::HasSubstr;

auto fails_saying(Failure kind, const std::string& text) {
  return testing::Throws<Error>(testing::AllOf(testing::Property(&Error::kind, kind),
                                               testing::Property(&Error::what, HasSubstr(text))));
}

TEST(Host, AContainersLimitsCount) {
  const Scratch root;
  root.write("proc/meminfo", "MemTotal: 67108864 kB\nMemAvailable: 33554432 kB\nSwapFree: 99999999 kB\n");
  EXPECT_EQ(survey_host(root.path()).available_bytes, 32 * GiB);

  root.write("proc/self/cgroup", "0::/outer/inner\n");
  root.write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  root.write("sys/fs/cgroup/outer/inner/cpu.max", "150000 100000\n");
  root.write("sys/fs/cgroup/outer/memory.max", std::to_string(8 * GiB));
  root.write("sys/fs/cgroup/outer/memory.current", std::to_string(3 * GiB));
  root.write("sys/fs/cgroup/outer/memory.stat", fmt::format("anon 5\ninactive_file {}\n", GiB));
  EXPECT_EQ(survey_host(root.path()).available_bytes, 6 * GiB);
  EXPECT_EQ(survey_host(root.path()).cores, 1);

  root.write("proc/self/cgroup", "4:memory:/job\n");
  root.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", std::to_string(2 * GiB));
  EXPECT_EQ(survey_host(root.path()).available_bytes, 2 * GiB);
}

TEST(TextFile, ReadsTheSameHoweverItWasSaved) {
  const Scratch scratch;
  const std::string clean = "a = \"\xc3\xa9\xf0\x9f\x98\x80\"\nb\n";
  const std::string utf16(
      "\xff\xfe"
      "a\0 \0=\0 \0\"\0\xe9\0\x3d\xd8\0\xde\"\0\r\0\n\0b\0\n\0",
      28);
  EXPECT_EQ(read_text_file(scratch.write("a", utf16)), clean);
  EXPECT_EQ(read_text_file(scratch.write("b",
                                         "\xef\xbb\xbf"
                                         "a\xc2\xa0= \"\xc3\xa9\xf0\x9f\x98\x80\"\r\nb\r")),
            clean);
  EXPECT_THAT([&] { read_text_file(scratch.write("c", std::string(2 * MiB, ' '))); },
              fails_saying(Failure::input, "larger than"));
  EXPECT_THAT([&] { read_text_file(scratch.path()); }, fails_saying(Failure::input, "cannot read"));
}

}  // namespace
}  // namespace dpdemo::test
