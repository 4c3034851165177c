// Repeats the runs that `scripts/check_pytorch.py --record` made with PyTorch in fp64, with no Python.
// The starting weights and the images are made here exactly as in scripts/pytorch_reference.py.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "tests/train/recorded.h"

namespace dpdemo::test {
namespace {

struct RecordedTensor {
  StoredTensor stored;
  Digest change;  // in training
};

bool contains(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

std::vector<float> starting_values(uint64_t seed, const StoredTensor& tensor) {
  const std::string& name = tensor.name;
  const Shape& shape = tensor.shape;
  const int64_t count = TensorType{DType::f32, shape}.elements();
  const int64_t fan_in = count / shape[0];
  const bool norm_bias = name.ends_with("bias") && (contains(name, "bn") || contains(name, "downsample"));
  double spread = 0.125;
  double center = 0;
  if (shape.size() > 1) {
    spread = std::sqrt((shape.size() == 4 ? 6.0 : 1.0) / static_cast<double>(fan_in));
  } else if (name.ends_with("running_var") || norm_bias) {
    center = 1;
  } else if (name.ends_with("weight")) {
    center = 0.5;
  }
  const uint64_t key = key_of(seed, name);
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) {
    const double noise = 2.0 * random_uniform(key, i) - 1;
    values[i] = static_cast<float>(noise * spread + (norm_bias && i % 3 == 0 ? -center : center));
  }
  return values;
}

class Replay {
 public:
  explicit Replay(const std::string& name)
      : record_(nlohmann::json::parse(read_file(source_path("tests/train/pytorch_record.json"))).at(name)),
        seed_(record_.at("seed")) {
    for (const nlohmann::json& row : record_.at("tensors")) {
      tensors_.push_back({{row[0].get<std::string>(), row[1].get<Shape>()}, {row[2], row[3]}});
    }
    write_hashed_images(scratch_, record_.at("images"), key_of(seed_, "train"));
    write_weights();
  }

  std::string flags() const { return record_.at("flags"); }

  // A line for each value that is further from PyTorch's than the record allows.
  std::string mismatches(const std::string& flags, const std::string& environment = "") const {
    const Trained run =
        train(scratch_,
              flags + " --precision fp32 --data images --init start.safetensors --no-shuffle --augment none",
              environment);
    std::string lines;
    const auto compare = [&](const std::string& what, double got, double want, double bound) {
      if (!(std::abs(got - want) <= bound)) {
        lines += fmt::format("{} is {:.9g}, not {:.9g} +- {:.2g}\n", what, got, want, bound);
      }
    };

    const std::vector<double> losses = record_.at("losses");
    compare("the number of steps", run.losses.size(), losses.size(), 0);
    compare("the number of tensors", run.weights.size(), tensors_.size(), 0);
    for (size_t step = 0; step < losses.size(); ++step) {
      compare(fmt::format("loss {}", step + 1), run.losses.at(step), losses[step],
              bound("losses") * losses[step]);
    }
    for (const RecordedTensor& want : tensors_) {
      const std::string& name = want.stored.name;
      const Digest got = digest(seed_, name, run.weights.at(name), start_.at(name));
      const char* kind = want.stored.shape.size() > 1 ? "filters" : "vectors";
      const double allowed = bound(contains(name, "running_") ? "statistics" : kind) * want.change.length;
      compare("the change of " + name, got.length, want.change.length, allowed);
      // A projection is one random draw, which may well be three times its typical size.
      compare("the projection of " + name, got.projection, want.change.projection, 3 * allowed);
    }
    return lines;
  }

 private:
  double bound(const char* kind) const { return record_.at("bounds").at(kind); }

  void write_weights() {
    std::vector<StoredTensor> stored;
    for (const RecordedTensor& tensor : tensors_) {
      stored.push_back(tensor.stored);
      start_[tensor.stored.name] = starting_values(seed_, tensor.stored);
    }
    write_start(scratch_, stored, start_);
  }

  Scratch scratch_;
  nlohmann::json record_;
  uint64_t seed_;
  std::vector<RecordedTensor> tensors_;
  Weights start_;
};

class PyTorchCnn : public testing::TestWithParam<const char*> {};

TEST_P(PyTorchCnn, MatchesOnTheCpu) {
  const Replay replay(GetParam());
  EXPECT_EQ(replay.mismatches(replay.flags() + " --backend cpu"), "");
}

TEST_P(PyTorchCnn, MatchesOnEmulatedCuda) {
  if (emulated_cuda().empty()) GTEST_SKIP() << "the CUDA back end was not built";
  const Replay replay(GetParam());
  EXPECT_EQ(replay.mismatches(replay.flags() + " --backend cuda", emulated_cuda()), "");
}

INSTANTIATE_TEST_SUITE_P(Recorded, PyTorchCnn,
                         testing::Values("cnn_sgd_constant", "cnn_sgd_one_cycle", "cnn_plain_sgd",
                                         "cnn_adam_cosine"),
                         [](const auto& test) { return std::string(test.param); });

TEST(PyTorch, Resnet18MatchesOnTheCpu) {
  const Replay replay("resnet18_sgd_cosine");
  EXPECT_EQ(replay.mismatches(replay.flags() + " --backend cpu"), "");
}

TEST(PyTorch, TheComparisonNoticesASettingThatIsSlightlyOff) {
  const Replay replay("cnn_sgd_constant");
  for (const std::string setting : {"--lr 0.02", "--momentum 0.9", "--weight-decay 0.05"}) {
    std::string flags = replay.flags();
    ASSERT_TRUE(contains(flags, setting.c_str()));
    flags.insert(flags.find(setting) + setting.size(), "01");  // by 0.1% to 0.5%
    EXPECT_TRUE(contains(replay.mismatches(flags + " --backend cpu"), "conv1.weight")) << flags;
  }
}

}  // namespace
}  // namespace dpdemo::test
