// The GANs as users run them. As in layouts_test.cpp, each layout is compared with one CPU device.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <cstring>

#include "core/text.h"
#include "tests/support/program.h"

namespace dpdemo::test {
namespace {

using testing::HasSubstr;

// With SGD, since Adam would turn the rounding noise in a gradient of 0 into a whole step.
const std::string common =
    " --data data --batch 8 --steps 2 --optimizer sgd --precision fp32 --sample-every 0 ";
const std::string stylegan2 = "--model stylegan2-f --width 0.008 --lr 0.02 --average-images 8" + common;
const std::string dcgan = "--model dcgan --width 0.06 --lr 0.02" + common;

// Most runs are 1e-4 of the distance trained apart. But now and then rounding flips a leaky ReLU, and in so
// small a batch that moves a gradient by up to a percent.
constexpr double rounding = 2e-2;
// Such a flip hardly changes how far all the weights together move.
constexpr double fp32_scale = 1e-4;

// A column of the run's metrics.csv.
std::vector<std::string> column(const std::filesystem::path& folder, const std::string& name) {
  std::vector<std::string> rows = split(read_file(folder / "metrics.csv"), '\n');
  const std::vector<std::string> names = split(rows[0], ',');
  std::vector<std::string> cells;
  for (size_t row = 1; row + 1 < rows.size(); ++row) {
    cells.push_back(split(rows[row], ',').at(std::ranges::find(names, name) - names.begin()));
  }
  return cells;
}

class Gans : public testing::Test {
 protected:
  void SetUp() override { write_idx(scratch_.path() / "data", 40, 4, 32); }

  Trained on_cpu(const std::string& flags) { return train(scratch_, "--backend cpu --cores 1 " + flags); }

  Scratch scratch_;
};

class GanLayouts : public Gans, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && emulated_cuda().empty()) GTEST_SKIP() << "built without the CUDA Toolkit";
    Gans::SetUp();
  }

  Trained on_backend(const std::string& flags) {
    if (GetParam() == "cpu") return on_cpu(flags);
    return train(scratch_, "--backend cuda --workspace 8MiB --deterministic " + flags,
                 emulated_cuda() + " DPDEMO_EMULATED_GPUS=rtx3090,rtx3090,rtx3090,rtx3090");
  }

  void expect_alike(const std::string& flags, const std::vector<std::string>& layouts) {
    const Weights start = on_cpu(flags + " --steps 1 --precision fp16 --loss-scale 1e12").weights;  // skipped
    const Trained expected = on_cpu(flags);
    for (const std::string& layout : layouts) {
      const std::string all = fmt::format("{} {}", flags, layout);
      SCOPED_TRACE(all);
      const Trained actual = on_backend(all);
      EXPECT_LT(logged("distance", relative_distance(actual.weights, expected.weights, start)), rounding);
      EXPECT_LT(logged("scale", scale_error(actual.weights, expected.weights, start)), fp32_scale);
      EXPECT_THAT(actual.losses, testing::Pointwise(testing::DoubleNear(5e-4), expected.losses));
    }
  }
};

using SlowGanLayouts = GanLayouts;

TEST_P(GanLayouts, TwoDevicesMatchOne) {
  expect_alike(stylegan2 + "--micro-batch 4 --augment ada --ada-images 10",
               {"--gpus 2", "--gpus 2 --mode model"});
  expect_alike(dcgan + "--micro-batch 4", {"--gpus 2 --mode fsdp", "--gpus 2 --mode model"});
}

TEST_P(SlowGanLayouts, EveryOtherLayoutMatchesToo) {
  scratch_.write("mine.txt", "F0 F1 F2 B1 B0 B2\nF0 F1 B1 F2 B0 B2\n");
  expect_alike(stylegan2 + "--batch 10 --micro-batch 4 --augment ada --ada-images 10",
               {"--recompute", "--gpus 2 --mode sharded --shares 4,6", "--gpus 4 --mode model --recompute",
                "--gpus 3 --mode model --schedule gpipe --split generator.mapping.fc3,discriminator.b16",
                "--gpus 4 --stages 2 --shares 4,6", "--gpus 2 --mode model --schedule mine.txt"});
  expect_alike(dcgan + "--sync-bn", {"--gpus 3", "--gpus 2 --mode sharded --recompute"});
  expect_alike(dcgan + "--micro-batch 4", {"--gpus 2", "--gpus 4 --mode model"});
}

TEST_P(SlowGanLayouts, DividedWeightsMatchToo) {
  for (const std::string& model : {stylegan2 + "--augment ada --ada-images 10", dcgan}) {
    expect_alike(model + " --batch 10 --micro-batch 4 --sample-every 2",
                 {"--gpus 2 --mode sharded --zero 2 --shares 4,6",
                  "--gpus 4 --mode fsdp --stages 2 --shares 8,2", "--gpus 3 --mode tensor"});
  }
}

// The first step, which no update has yet had the time to drive apart. A penalty is made of gradients, so it
// has their rounding too. The bounds are two to four times the errors seen.
TEST_P(GanLayouts, SixteenBitsGiveNearlyTheSameLossesAndStep) {
  struct Bounds {
    const char* layout;
    double loss, r1, path_length, scale;
  };
  for (const std::string& model : {stylegan2 + "--augment ada", dcgan}) {
    const std::string flags = model + " --steps 1 --micro-batch 4 --lr 0.001";
    const Weights start = on_cpu(flags + " --precision fp16 --loss-scale 1e12").weights;
    const Trained expected = on_cpu(flags);
    for (const Bounds& bounds :
         {Bounds{" --precision bf16 --gpus 2 --mode sharded", 5e-3, 5e-2, 0.14, 0.1},
          Bounds{" --precision fp16 --loss-scale 16 --gpus 2 --mode model", 5e-4, 1e-3, 3e-3, 0.01}}) {
      SCOPED_TRACE(flags + bounds.layout);
      const Trained actual = on_backend(flags + bounds.layout);
      EXPECT_EQ(actual.summary["skipped_steps"], 0);
      for (const auto& [key, bound] :
           std::map<std::string, double>{{"generator_loss", bounds.loss},
                                         {"discriminator_loss", bounds.loss},
                                         {"r1_loss", bounds.r1},
                                         {"path_length_loss", bounds.path_length}}) {
        if (!expected.summary.contains(key)) continue;
        const double exact = expected.summary[key];
        logged(key, actual.summary[key].get<double>() / exact - 1);
        EXPECT_NEAR(actual.summary[key], exact, bound * exact) << key;
      }
      EXPECT_LT(logged("scale", scale_error(actual.weights, expected.weights, start)), bounds.scale);
      // For SGD, a higher rate is the same as larger gradients.
      if (GetParam() == "cpu") {
        const Weights wrong = on_cpu(flags + bounds.layout + " --lr 0.00125").weights;
        EXPECT_GT(scale_error(wrong, expected.weights, start), bounds.scale);
      }
    }
  }
}

const auto backend_name = [](const auto& test) { return test.param; };
// Makes the biases of the convolutions so large that their activations overflow fp16.
std::string with_huge_biases(std::string file) {
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  const auto header = nlohmann::json::parse(file.substr(sizeof length, length));
  for (const auto& [name, tensor] : header.items()) {
    if (!name.ends_with(".bias") || name.find("conv") == std::string::npos ||
        name.find("affine") != std::string::npos)
      continue;
    constexpr float huge = 6e4;
    const size_t first = tensor["data_offsets"][0];
    std::memcpy(&file[sizeof length + length + first], &huge, sizeof huge);
  }
  return file;
}

TEST_P(GanLayouts, TheClampKeepsHugeActivationsWithinFp16) {
  on_cpu(stylegan2 + "--steps 1 --out start");
  scratch_.write("huge.safetensors",
                 with_huge_biases(read_file(scratch_.path() / "start/model.safetensors")));
  const std::string flags = stylegan2 + "--init huge.safetensors --precision fp16 --loss-scale 1 --lr 1e-6 ";
  const Trained clamped = on_backend(flags);
  // The first step has the path-length penalty, which is itself in the tens of thousands here.
  EXPECT_THAT(column(scratch_.path() / clamped.summary["out"].get<std::string>(), "skipped"),
              testing::ElementsAre("1", "0"));
  EXPECT_TRUE(std::isfinite(clamped.losses.back()));
  EXPECT_EQ(run_dpdemo(scratch_, flags + "--backend cpu --no-baseline --clamp 0").exit_code, 5);
}

TEST_P(GanLayouts, FusedChainsTakeTheSameStep) {
  const Weights start = on_cpu(stylegan2 + "--steps 1 --lr 0").weights;
  const Weights plain = on_cpu(stylegan2 + "--steps 1 --clamp 1").weights;
  const Weights fused = on_backend(stylegan2 + "--steps 1 --clamp 1 --fuse on").weights;
  EXPECT_LT(logged("distance", relative_distance(fused, plain, start)), rounding);
  EXPECT_LT(logged("scale", scale_error(fused, plain, start)), fp32_scale);
}

TEST_P(SlowGanLayouts, TheShareOfStyleMixingChangesTheStep) {
  const std::string flags = stylegan2 + "--steps 1 ";
  const Weights start = on_cpu(flags + "--lr 0").weights;
  const Weights unmixed = on_cpu(flags + "--style-mixing 0").weights;
  const auto distance_with = [&](const std::string& share) {
    const Weights weights = on_backend(flags + "--style-mixing " + share).weights;
    return logged("distance with " + share, relative_distance(weights, unmixed, start));
  };
  EXPECT_LT(distance_with("0"), rounding);
  EXPECT_GT(distance_with("1"), 5 * rounding);
}

INSTANTIATE_TEST_SUITE_P(Both, GanLayouts, testing::Values("cpu", "cuda"), backend_name);
INSTANTIATE_TEST_SUITE_P(Both, SlowGanLayouts, testing::Values("cpu", "cuda"), backend_name);

TEST_F(Gans, TheComparisonNoticesOtherSlices) {
  for (const std::string& model : {stylegan2, dcgan}) {
    const Weights start = on_cpu(model + "--steps 1 --precision fp16 --loss-scale 1e12").weights;
    EXPECT_GT(relative_distance(on_cpu(model + "--micro-batch 2").weights, on_cpu(model).weights, start),
              5 * rounding)
        << model;
  }
}

// If the second rank drew the first one's latents, its half of the batch would have the same loss.
TEST_F(Gans, RanksDrawDifferentLatents) {
  for (const std::string& model : {stylegan2, dcgan}) {
    const double first_half = on_cpu(model + "--steps 1 --batch 4").losses.at(0);
    EXPECT_GT(std::abs(on_cpu(model + "--steps 1 --gpus 2").losses.at(0) - first_half), 1e-4) << model;
  }
}

TEST_F(Gans, PenaltiesAreLazyAndAugmentationFollowsTheDiscriminator) {
  const std::string flags =
      "--backend cpu --cores 1 --no-baseline --gpus 2 --out run " + stylegan2 +
      "--data shapes --steps 18 --optimizer adam --lr 0.02 --augment ada --ada-images 800";
  ASSERT_EQ(run_dpdemo(scratch_, flags).exit_code, 0);
  const std::filesystem::path run = scratch_.path() / "run";
  const std::vector<std::string> probabilities = column(run, "ada_probability");
  ASSERT_EQ(probabilities.size(), 18);
  for (size_t step = 0; step < 18; ++step) {
    EXPECT_EQ(column(run, "path_length_loss")[step].empty(), step % 4 != 0);
    EXPECT_EQ(column(run, "r1_loss")[step].empty(), step % 16 != 0);
    const double move = std::stod(probabilities[step]) - (step > 0 ? std::stod(probabilities[step - 1]) : 0);
    if (std::stod(probabilities[step]) > 0) {
      EXPECT_NEAR(std::abs(move), 8.0 / 800, 1e-6);
    }
  }
  EXPECT_THAT(probabilities, testing::Contains(testing::Ne("0")));
}

TEST_F(Gans, TheSampleGridIsTheSameInEveryLayout) {
  const auto grid = [&](const std::string& name, const std::string& flags) {
    const Outcome outcome = run_dpdemo(
        scratch_,
        fmt::format(
            "--backend cpu --cores 1 --no-baseline --out {} {} --lr 0 --micro-batch 4 --sample-every 1 {}",
            name, stylegan2, flags));
    EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
    EXPECT_EQ(read_file(scratch_.path() / name / "samples/step-000001.png"),
              read_file(scratch_.path() / name / "samples.png"));
    return read_file(scratch_.path() / name / "samples/step-000002.png");
  };
  const std::string one = grid("one", "");
  EXPECT_THAT(one, testing::StartsWith("\x89PNG"));
  EXPECT_EQ(grid("two", "--gpus 2"), one);
  EXPECT_EQ(grid("three", "--gpus 3 --mode model"), one);
  EXPECT_NE(grid("other", "--seed 1"), one);
}

TEST_F(Gans, ARunsConfigRepeatsIt) {
  ASSERT_EQ(
      run_dpdemo(
          scratch_,
          "--backend cpu --cores 1 --model dcgan --width 0.06 --data data --batch 4 --steps 2 --out run")
          .exit_code,
      0);
  ASSERT_EQ(run_dpdemo(scratch_, "--config run/config.toml --out again").exit_code, 0);
  EXPECT_EQ(read_file(scratch_.path() / "again/metrics.csv"), read_file(scratch_.path() / "run/metrics.csv"));
  EXPECT_THAT(column(scratch_.path() / "run", "lr"), testing::ElementsAre("0.0002", "0.0002"));
}

TEST_F(Gans, FlagsThatDoNotGoTogetherAreRefused) {
  for (const auto& [flags, message] : std::map<std::string, std::string>{
           {"--model dcgan --resolution 128", "dcgan makes images of 32, 64 pixels"},
           {"--model stylegan2-e --resolution 48", "32, 64, 128, 256, 512, 1024"},
           {"--model dcgan --r1-gamma 1", "for StyleGAN2"},
           {"--model dcgan --freeze backbone", "for classifiers"},
           {"--augment ada", "for GANs"},
           {"--width 0.5", "for GANs"}}) {
    const Outcome outcome = run_dpdemo(scratch_, "plan --data data " + flags);
    EXPECT_EQ(outcome.exit_code, 2) << flags;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

// The figures are those of NVlabs/stylegan2: the counts in its logs, and the memory in its README.
TEST_F(Gans, TheShippedConfigsHaveThePublishedSizesAndNeedLessMemory) {
  struct Published {
    const char* config;
    int64_t generator;
    int64_t discriminator;
    double gigabytes;
  };
  for (const Published& row :
       {Published{"f-1024", 30'370'060, 29'012'513, 13.3}, Published{"e-1024", 24'900'764, 24'038'161, 8.6},
        Published{"f-256", 30'034'338, 28'864'129, 6.4}}) {
    const std::string config = source_path(fmt::format("configs/stylegan2-{}.toml", row.config));
    const nlohmann::json plan =
        run_dpdemo(scratch_, "plan --json --card rtx3090 --gpus 2 --config " + config).json();
    EXPECT_EQ(plan["generator_parameters"], row.generator);
    EXPECT_EQ(plan["discriminator_parameters"], row.discriminator);
    EXPECT_LT(plan["devices"][1]["planned_bytes"].get<double>() + 0x1p30, 1e9 * row.gigabytes);
  }
  const nlohmann::json plan = run_dpdemo(scratch_, "plan --json --model dcgan --data synthetic").json();
  EXPECT_EQ(plan["generator_parameters"], 3'576'704);  // as in PyTorch's example
  EXPECT_EQ(plan["discriminator_parameters"], 2'765'568);
}

}  // namespace
}  // namespace dpdemo::test
