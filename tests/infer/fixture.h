#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/support/program.h"

namespace dpdemo::test {

// Has batch norms that fold with and without a bias, a ReLU and a residual, and one that cannot.
inline constexpr const char* small_network = R"(
input = { channels = 1, resolution = 8, classes = 4 }
layers = [
  { type = "conv", out = 8, bias = true }, { type = "batch_norm" }, { type = "relu" },
  { type = "residual", layers = [
    { type = "conv", out = 8 }, { type = "batch_norm" }, { type = "relu" },
    { type = "conv", out = 8 }, { type = "batch_norm" } ] },
  { type = "residual", layers = [{ type = "conv", out = 12, stride = 2 }, { type = "batch_norm" }] },
  { type = "max_pool" }, { type = "batch_norm" },
  { type = "linear", out = 20 }, { type = "batch_norm" }, { type = "relu" }, { type = "dropout", probability = 0.1 },
  { type = "linear" },
])";

// Runs the program in a folder with that network and a small data set, on the CPU or on emulated GPUs.
class WithProgram : public testing::Test {
 protected:
  WithProgram() {
    write_idx(scratch_.path() / "data", 100, 21, 8);
    scratch_.write("net.toml", small_network);
  }

  static std::string on(const std::string& backend) {
    return backend == "cpu" ? " --backend cpu --cores 1 " : " --backend cuda --workspace 8MiB ";
  }
  static std::string environment() { return emulated_cuda() + " DPDEMO_EMULATED_GPUS=rtx3090,rtx3090"; }
  static std::vector<std::string> backends() {
    return emulated_cuda().empty() ? std::vector<std::string>{"cpu"}
                                   : std::vector<std::string>{"cpu", "cuda"};
  }

  Trained train_small(const std::string& flags, const std::string& backend = "cpu") {
    return train(scratch_,
                 "--model net.toml --data data --steps 3 --batch 24 --precision fp32" + on(backend) + flags,
                 environment());
  }

  // Throws, with the program's message, if it fails.
  nlohmann::json answer(const std::string& command, const std::string& backend = "cpu") {
    const std::string precision = command.find("--precision") == std::string::npos ? "--precision fp32" : "";
    const Outcome outcome =
        run_dpdemo(scratch_, command + on(backend) + precision + " --json", environment());
    if (outcome.exit_code != 0)
      throw std::runtime_error(fmt::format("dpdemo {} failed:\n{}", command, outcome.err));
    return outcome.json();
  }

  void expect_refused(const std::string& command, const std::string& message, int exit_code = 2) {
    const Outcome outcome = run_dpdemo(scratch_, command + on("cpu"));
    EXPECT_EQ(outcome.exit_code, exit_code) << command;
    EXPECT_THAT(outcome.err, testing::HasSubstr(message)) << command;
  }

  Scratch scratch_;
};

}  // namespace dpdemo::test
