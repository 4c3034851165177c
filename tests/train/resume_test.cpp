// Checkpoints and --resume, through the program. scripts/checks/kills adds kills at random moments.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <filesystem>

#include "core/text.h"
#include "tests/support/program.h"

namespace dpdemo::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// The first linear layer is large enough to be divided among sharded replicas.
constexpr const char* network = R"(
input = { channels = 1, resolution = 8, classes = 4 }
layers = [
  { type = "conv", out = 8 }, { type = "batch_norm" }, { type = "relu" },
  { type = "conv", out = 8, stride = 2 }, { type = "batch_norm" }, { type = "relu" },
  { type = "linear", out = 600 }, { type = "relu" }, { type = "dropout", probability = 0.25 },
  { type = "linear" },
])";

constexpr const char* classifier =
    "--model net.toml --data data --batch 24 --augment crop-flip --backend cpu --cores 1 --precision fp32 ";
constexpr const char* dcgan =
    "--model dcgan --resolution 32 --width 0.0625 --batch 8 --micro-batch 4 --data shapes --backend cpu "
    "--cores 1 --precision fp32 ";
constexpr const char* stylegan2 =
    "--model stylegan2-f --resolution 32 --width 0.016 --batch 8 --micro-batch 4 --data shapes --augment ada "
    "--ada-images 100 --backend cpu --cores 1 --precision fp32 ";
constexpr double rounding = 1e-3;  // as in layouts_test.cpp

class Resume : public testing::Test {
 protected:
  Resume() {
    write_idx(at("data"), 100, 21, 8);
    scratch_.write("net.toml", network);
  }

  fs::path at(const std::string& name) const { return scratch_.path() / name; }
  Outcome run(const std::string& arguments, const std::string& environment = "") {
    return run_dpdemo(scratch_, arguments, environment);
  }
  Trained train_with(const std::string& recipe, const std::string& more) {
    return train(scratch_, recipe + more);
  }

  // Runs a shell script, in which "$@" is the program with these arguments.
  Outcome run_in(const std::string& script, const std::string& arguments) {
    scratch_.write("script", script);
    return run(arguments, "bash script");
  }

  std::vector<std::string> checkpoints(const std::string& folder = "run") const {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(at(folder) / "checkpoints"))
      names.push_back(entry.path().filename());
    std::ranges::sort(names);
    return names;
  }

  // Every file's bytes, by name.
  std::map<std::string, std::string> contents(const std::string& folder) const {
    std::map<std::string, std::string> files;
    for (const auto& entry : fs::recursive_directory_iterator(at(folder))) {
      if (entry.is_regular_file())
        files[entry.path().lexically_relative(at(folder))] = read_file(entry.path());
    }
    return files;
  }

  // Makes "run" a copy of "unbroken" that has lost its last checkpoint.
  void copy_and_go_back() {
    fs::remove_all(at("run"));
    fs::copy(at("unbroken"), at("run"), fs::copy_options::recursive);
    fs::remove_all(at("run/checkpoints") / checkpoints().back());
  }

  void expect_the_same_bits(const std::string& flags) {
    SCOPED_TRACE(flags);
    fs::remove_all(at("unbroken"));
    const Trained unbroken = train(scratch_, flags + " --out unbroken");
    copy_and_go_back();
    const Trained resumed = train(scratch_, "--resume run");
    EXPECT_GT(resumed.summary["resumed_after_step"], 0);
    for (const char* key : {"steps", "loss", "loss_scale", "skipped_steps", "evaluations"})
      EXPECT_EQ(resumed.summary[key], unbroken.summary[key]) << key;
    const auto files = contents("run");
    for (const auto& [name, bytes] : contents("unbroken"))
      EXPECT_TRUE(name == "summary.json" || files.at(name) == bytes) << name;
  }

  void expect_refused(const std::string& arguments, const std::string& reason) {
    const auto before = contents("run");
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.exit_code, 2) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(reason)) << arguments;
    EXPECT_TRUE(contents("run") == before) << arguments;
  }

  // Runs the command that a message ends with.
  Outcome paste(const std::string& message, const std::string& more = "") {
    const size_t start = message.rfind(":\n  ") + 4;
    return run_in(message.substr(start, message.size() - 1 - start) + " " + more, "");
  }

  Scratch scratch_;
};

TEST_F(Resume, TheSameLayoutGivesTheSameBits) {
  for (const char* more :
       {"", "--gpus 2 --optimizer adam", "--gpus 3 --mode sharded --precision bf16 --optimizer adam",
        "--gpus 4 --stages 2 --mode sharded --micro-batch 4",
        "--momentum 0 --freeze backbone --precision bf16"}) {
    expect_the_same_bits(fmt::format("{} --steps 9 --checkpoint-every 5 {}", classifier, more));
  }
}

TEST_F(Resume, TheLossScaleAndTheSkippedStepsGoOn) {
  expect_the_same_bits(classifier + std::string("--gpus 2 --precision fp16 --loss-scale 16777216 --optimizer "
                                                "adam --steps 14 --checkpoint-every 12"));
  const nlohmann::json state = nlohmann::json::parse(read_file(at("run/checkpoints/step-000012/state.json")));
  EXPECT_THAT(state["skipped_steps"].get<int>(), AllOf(testing::Gt(0), testing::Lt(12)));
}

TEST_F(Resume, GansGiveTheSameBits) {
  expect_the_same_bits(dcgan + std::string("--gpus 2 --steps 5 --checkpoint-every 3 --sample-every 0"));
  // The lazy path-length penalty comes before and after the break, in steps 1 and 5 or 9.
  expect_the_same_bits(stylegan2 +
                       std::string("--gpus 2 --mode model --steps 9 --checkpoint-every 6 --sample-every 0"));
}

TEST_F(Resume, AnotherLayoutGivesTheSameToRounding) {
  const Weights start =
      train_with(classifier, "--steps 1 --precision fp16 --loss-scale 1e12").weights;  // a skipped step
  for (const char* first : {"--gpus 2 --shares 2,1 --cores 1,1 --memory 1GiB,2GiB",
                            "--gpus 2 --mode model --stages 2 --split fc1", "--gpus 3 --mode sharded"}) {
    fs::remove_all(at("unbroken"));
    const Trained unbroken = train_with(
        classifier,
        fmt::format("--micro-batch 4 --steps 5 --checkpoint-every 3 --lr-schedule constant --out unbroken {}",
                    first));
    for (const char* then : {"--gpus 3 --mode model", "--gpus 2 --mode sharded", "--mode single --cores 1"}) {
      copy_and_go_back();
      const Trained resumed = train_with("--resume run ", then);
      EXPECT_THAT(then, HasSubstr(resumed.summary["mode"].get<std::string>()));
      EXPECT_LT(relative_distance(resumed.weights, unbroken.weights, start), rounding)
          << first << ", then " << then;
    }
  }
}

TEST_F(Resume, AGanGoesOnInAnotherLayout) {
  const std::string common = stylegan2 + std::string("--sample-every 0 --checkpoint-every 2 ");
  const Weights start = train_with(common, "--steps 1").weights;
  const Trained unbroken = train_with(common, "--gpus 2 --mode sharded --steps 3 --out unbroken");
  copy_and_go_back();
  EXPECT_LT(relative_distance(train(scratch_, "--resume run --mode model").weights, unbroken.weights, start),
            10 * rounding);
}

TEST_F(Resume, TheOtherBackEndGoesOn) {
  if (emulated_cuda().empty()) GTEST_SKIP() << "built without the CUDA Toolkit";
  const Weights start = train_with(classifier, "--steps 1 --precision fp16 --loss-scale 1e12").weights;
  const std::string common = classifier + std::string("--gpus 2 --cores 1 --lr-schedule constant ");
  const Trained unbroken = train_with(common, "--steps 5");
  train_with(common, "--steps 2 --out run");
  EXPECT_EQ(train(scratch_, "--resume run --steps 4 --backend cuda --workspace 8MiB --mode sharded",
                  emulated_cuda())
                .summary["backend"],
            "cuda");
  EXPECT_LT(relative_distance(train(scratch_, "--resume run --steps 5 --backend cpu").weights,
                              unbroken.weights, start),
            rounding);
}

TEST_F(Resume, AnotherPrecisionGetsItsOwnLossScale) {
  train_with(classifier, "--steps 2 --out run");
  EXPECT_EQ(train(scratch_, "--resume run --steps 3 --precision fp16 --loss-scale 64").summary["loss_scale"],
            64);
  train(scratch_, "--resume run --steps 4 --precision bf16");
  EXPECT_EQ(split(split(read_file(at("run/metrics.csv")), '\n').at(4), ',').at(3), "1");
}

TEST_F(Resume, AFinishedRunSaysSoAndCanBeExtended) {
  const std::string common = classifier + std::string("--lr-schedule constant ");
  const Trained first = train_with(common, "--steps 3 --out run");
  const auto before = contents("run");
  const Outcome again = run("--resume run --json");
  EXPECT_EQ(again.exit_code, 0);
  EXPECT_EQ(again.json(), first.summary);
  EXPECT_THAT(again.err, HasSubstr("already finished"));
  EXPECT_TRUE(contents("run") == before);

  ASSERT_EQ(paste(again.err).exit_code, 0);
  const Trained longer = train(scratch_, "--resume run");
  const Trained unbroken = train_with(common, "--steps 6");
  EXPECT_EQ(longer.summary["steps"], 6);
  EXPECT_EQ(longer.losses, unbroken.losses);
  EXPECT_TRUE(longer.weights == unbroken.weights);

  train(scratch_, "--resume run --steps 7 --lr 0.001");
  EXPECT_THAT(checkpoints(), ElementsAre("step-000006", "step-000007"));
  EXPECT_THAT(read_file(at("run/config.toml")),
              AllOf(HasSubstr("step 3. Until then: steps = 3\n"),
                    HasSubstr("step 6. Until then: lr = 0.05, steps = 6\n"), HasSubstr("\nlr = 0.001\n")));
}

TEST_F(Resume, WhatAKillLeavesIsMadeGood) {
  train_with(classifier, "--steps 12 --checkpoint-every 9 --out unbroken");
  const std::string metrics = read_file(at("unbroken/metrics.csv"));
  const auto expect_made_good = [&] {
    fs::remove(at("run/summary.json"));
    fs::remove(at("run/model.safetensors"));
    EXPECT_EQ(train(scratch_, "--resume run").summary["evaluations"].size(), 1);
    EXPECT_EQ(read_file(at("run/metrics.csv")), metrics);
    EXPECT_TRUE(read_file(at("run/model.safetensors")) == read_file(at("unbroken/model.safetensors")));
    EXPECT_THAT(checkpoints(), ElementsAre("step-000009", "step-000012"));
  };

  copy_and_go_back();  // in the middle of a row, where "10" looks like step 1, and of a checkpoint
  scratch_.write("run/metrics.csv", metrics.substr(0, metrics.find("\n10,") + 2));
  scratch_.write("run/checkpoints/partial/model.safetensors", "half");
  expect_made_good();
  scratch_.write("run/checkpoints/partial/model.safetensors", "old");
  expect_made_good();                     // after the last checkpoint, while an old one was being removed
  fs::remove_all(at("run/checkpoints"));  // before the first
  expect_made_good();
}

TEST_F(Resume, ChangesThatMakeNoSenseAreRefused) {
  const std::string flags = classifier + std::string("--steps 3 --out run ");
  train(scratch_, flags);
  write_idx(at("more"), 104, 21, 8);
  scratch_.write("wider/net.toml", std::string(network).replace(std::string(network).find("600"), 3, "601"));
  for (const auto& [change, reason] :
       std::map<std::string, std::string>{{"--model cnn", "model cannot change"},
                                          {"--model wider/net.toml", "'fc1.weight' was [600,128]"},
                                          {"--optimizer adam", "from sgd to adam"},
                                          {"--momentum 0", "momentum_buffer"},
                                          {"--batch 12", "--micro-batch"},
                                          {"--seed 1", "position in the data"},
                                          {"--resolution 12", "from 8x8x1 to 12x12x1"},
                                          {"--data more", "from 100 to 104"},
                                          {"--steps 2", "has done 3 steps"},
                                          {"--init run/model.safetensors", "its own weights"},
                                          {"--out other", "stays in its folder"}}) {
    expect_refused("--resume run " + change, reason);
  }
  expect_refused("--resume data", "config.toml");
  expect_refused(flags, "--resume run");

  // The first command line may be given again, and the data may move.
  fs::rename(at("data"), at("moved"));
  EXPECT_EQ(run(flags + "--resume run/ --data moved --steps 4").exit_code, 0);
}

TEST_F(Resume, TheFileOfInitIsNoLongerNeeded) {
  train_with(classifier, "--steps 1 --out first");
  train_with(classifier, "--steps 1 --init first/model.safetensors --out run");
  fs::remove_all(at("first"));
  EXPECT_EQ(run("--resume run --steps 2").exit_code, 0);
}

TEST_F(Resume, ADamagedCheckpointIsNamedWithTheWayBack) {
  const Trained unbroken = train_with(classifier, "--steps 4 --checkpoint-every 2 --out unbroken");
  const std::string last = "run/checkpoints/step-000004/";
  for (const char* name : {"model.safetensors", "optimizer.safetensors", "state.json", "checksums.txt"}) {
    const std::string whole = read_file(at("unbroken/checkpoints/step-000004") / name);
    std::string flipped = whole;
    flipped[flipped.size() / 2] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, whole.size() - 2), std::string()}) {
      fs::remove_all(at("run"));
      fs::copy(at("unbroken"), at("run"), fs::copy_options::recursive);
      scratch_.write(last + name, damaged);
      if (damaged.empty()) fs::remove(at(last + name));
      expect_refused("--resume run --steps 5", name);
    }
  }
  ASSERT_EQ(paste(run("--resume run").err).exit_code, 0);
  EXPECT_TRUE(train(scratch_, "--resume run").weights == unbroken.weights);

  scratch_.write(last + "state.json", R"({"format": 2})");
  expect_refused("--resume run", "newer dpdemo");
}

// A limit on the size of files stands in for a full disk. Both make a write fail.
TEST_F(Resume, AFullDiskHarmsNoCheckpoint) {
  train_with(classifier, "--gpus 2 --optimizer adam --steps 2 --out run");
  const auto before = contents("run/checkpoints");
  const uintmax_t kib =
      fs::file_size(at("run/model.safetensors")) * 3 / 2 / 1024;  // Adam's file is twice that
  const Outcome full =
      run_in(fmt::format("trap '' XFSZ; ulimit -f {}; \"$@\"", kib), "--resume run --steps 4");
  EXPECT_EQ(full.exit_code, 1);
  EXPECT_THAT(full.err, AllOf(HasSubstr("optimizer.safetensors"), HasSubstr("free space"),
                              HasSubstr("step 2 is saved")));
  EXPECT_TRUE(contents("run/checkpoints") == before);
  EXPECT_FALSE(fs::exists(at("run/summary.json")));
  EXPECT_EQ(paste(full.err).exit_code, 0);
}

TEST_F(Resume, DivergenceKeepsTheLastGoodCheckpoint) {
  train_with(classifier, "--gpus 2 --steps 2 --lr-schedule constant --out run");
  const auto before = contents("run/checkpoints");
  const Outcome at_once = run("--resume run --steps 4 --lr 1e30 --weight-decay 1000");
  EXPECT_EQ(at_once.exit_code, 5);
  EXPECT_THAT(at_once.err, AllOf(HasSubstr("Lower --lr"), HasSubstr("step 2 is saved")));
  EXPECT_TRUE(contents("run/checkpoints") == before);
  EXPECT_EQ(run("--resume run --lr 0.01 --weight-decay 0").exit_code, 0);

  // fp16 skips these updates, so the state stays finite, but it is not saved again once the loss is not.
  const Outcome skipping =
      run("--resume run --steps 40 --lr 1e20 --precision fp16 --loss-scale 1 --checkpoint-every 1");
  EXPECT_EQ(skipping.exit_code, 5);
  EXPECT_THAT(checkpoints(), ElementsAre("step-000004", "step-000005"));
}

TEST_F(Resume, ASignalFinishesTheStepAndSaysHowToGoOn) {
  const std::string common =
      classifier +
      std::string("--gpus 3 --shares 4,1,1 --micro-batch 4 --lr 0.001 --lr-schedule constant --no-baseline ");
  const std::string folder = "-it's a \"$run\"";
  // The second is a terminal's Ctrl-C, which reaches every process, and the reader of the output too.
  for (const char* signalled :
       {R"("$@" --out="$OUT" & wait_for_rows; kill -TERM $!; wait $!)",
        R"(mkfifo pipe; cat pipe & reader=$!; setsid "$@" --out="$OUT" >pipe & wait_for_rows
                                   kill -STOP -- -$!; kill $reader; wait $reader; kill -INT -- -$!; kill -CONT -- -$!; wait $!)"}) {
    fs::remove_all(at(folder));
    scratch_.write("name", folder);
    const Outcome stopped = run_in(std::string(R"(OUT=$(cat name)
        wait_for_rows() { until grep -qs ^2, "./$OUT/metrics.csv" || ! kill -0 $!; do sleep 0.01; done; }
        )") + signalled,
                                   common + "--steps 100000000");
    ASSERT_EQ(stopped.exit_code, 130) << stopped.err;
    const size_t rows = split(read_file(at(folder) / "metrics.csv"), '\n').size() - 2;
    EXPECT_THAT(checkpoints(folder), ElementsAre(fmt::format("step-{:06}", rows)));
    EXPECT_FALSE(fs::exists(at(folder) / "summary.json"));

    const std::string length = fmt::format("--steps {}", rows + 2);
    const Outcome resumed = paste(stopped.err, length);
    ASSERT_EQ(resumed.exit_code, 0) << resumed.err;
    const fs::path unbroken = at(train_with(common, length).summary["out"]);
    for (const char* name : {"metrics.csv", "model.safetensors"})
      EXPECT_TRUE(read_file(at(folder) / name) == read_file(unbroken / name)) << name;
  }
}

TEST_F(Resume, TheClockSavesAndARunningRunKeepsItsFolder) {
  const Outcome outcome = run_in(
      R"(
      "$@" & until compgen -G 'run/checkpoints/step-*' >/dev/null || ! kill -0 $!; do sleep 0.01; done
      "$1" --resume run; status=$?
      kill -KILL $!; wait; exit $status)",
      classifier + std::string("--gpus 2 --lr 0 --steps 100000000 --checkpoint-minutes 0.001 --out run"));
  EXPECT_EQ(outcome.exit_code, 2);
  EXPECT_THAT(outcome.err, HasSubstr("another run is using run"));
  EXPECT_THAT(run("--resume run --batch 8").err, HasSubstr("batch cannot change"));  // which is past the lock
}

TEST_F(Resume, ARunOfTheFirstReleasePointsToInit) {
  fs::copy(source_path("tests/cli/fixtures/run-format-1"), at("run"), fs::copy_options::recursive);
  expect_refused("--resume run", "--init run/model.safetensors");
  EXPECT_EQ(paste(run("--resume run --steps 20").err).exit_code, 0);
}

// Each folder is a stored run, and the rows of metrics.csv after its checkpoint are how it went on. They must
// resume in every later version.
TEST_F(Resume, Format1CheckpointsStillResume) {
  for (const char* name : {"classifier", "gan"}) {
    fs::copy(source_path("tests/cli/fixtures/checkpoint-format-1/") + name, at(name),
             fs::copy_options::recursive);
    const std::vector<std::string> rows = split(read_file(at(name) / "metrics.csv"), '\n');
    const Trained resumed = train_with("--resume ", name);
    EXPECT_EQ(resumed.summary["resumed_after_step"], 3);
    ASSERT_EQ(resumed.losses.size(), 6);
    for (size_t step = 4; step <= 6; ++step)
      EXPECT_NEAR(resumed.losses[step - 1], std::stod(split(rows.at(step), ',')[1]), 2e-4) << name;
  }
}

using SlowResume = Resume;

TEST_F(SlowResume, MemoryIsFlatOver20000Steps) {
  const auto peaks = [&](int steps) {
    return train_with(classifier,
                      fmt::format("--gpus 2 --batch 4 --lr 0.001 --checkpoint-every 200 --steps {}", steps))
        .summary["devices"];
  };
  const nlohmann::json early = peaks(2000);
  const nlohmann::json late = peaks(20000);
  for (size_t rank = 0; rank < 2; ++rank) {
    const int64_t before = early[rank]["measured_peak_bytes"];
    const int64_t after = late[rank]["measured_peak_bytes"];
    fmt::print("device {}: {} bytes after 2,000 steps and {} after 20,000 (measured)\n", rank, before, after);
    EXPECT_GT(before, 0);
    EXPECT_LT(after - before, 1 << 20);  // 58 bytes a step; equal runs differ by a third of that
  }
}

}  // namespace
}  // namespace dpdemo::test
