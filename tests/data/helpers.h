#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>

#include "core/error.h"

namespace dpdemo {

// Gives each test a folder of its own.
class FileTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "dpdemo data XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    folder_ = pattern;
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::filesystem::path write(const std::string& name, const std::string& bytes) const {
    std::filesystem::create_directories((folder_ / name).parent_path());
    EXPECT_TRUE(std::ofstream(folder_ / name, std::ios::binary) << bytes << std::flush);
    return folder_ / name;
  }

  std::filesystem::path folder_;
};

// Expects a Failure::input whose message has both pieces.
inline void expect_refused(const std::function<void()>& action, const std::string& name,
                           const std::string& cause) {
  try {
    action();
    ADD_FAILURE() << "accepted, where the expected error was: " << name << ", " << cause;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Failure::input) << error.what();
    EXPECT_THAT(error.what(), testing::HasSubstr(name));
    EXPECT_THAT(error.what(), testing::HasSubstr(cause));
  }
}

}  // namespace dpdemo
