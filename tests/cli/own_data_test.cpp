#include <fmt/core.h>
#include <gmock/gmock.h>

#include "data/writers.h"
#include "tests/support/program.h"

// Training on a user's own files. The formats themselves are tested in tests/data.
namespace dpdemo::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class OwnData : public testing::Test {
 protected:
  // Pictures of several sizes, dark in one class and light in the other.
  OwnData() {
    for (int i = 0; i < 20; ++i) {
      const std::filesystem::path folder = scratch_.path() / "my photos" / (i % 2 == 0 ? "night" : "été");
      std::filesystem::create_directories(folder);
      const ImageShape shape{10 + i, 30 - i, 3};
      std::vector<uint8_t> pixels(shape.bytes());
      for (size_t at = 0; at < pixels.size(); ++at) pixels[at] = i % 2 * 150 + (at * at + i) % 100;
      write_png(folder / (std::to_string(i) + ".JPG"), shape, pixels);
    }
  }

  Scratch scratch_;
  const std::string flags_ = "--data 'my photos' --resolution 8 --batch 8 --steps 20 --lr 0.01 --backend cpu";
};

TEST_F(OwnData, TrainsTheSameOnOneDeviceAndTwo) {
  const Trained one = train(scratch_, flags_ + " --micro-batch 4 --augment crop-flip");
  const Trained two = train(scratch_, flags_ + " --gpus 2 --augment crop-flip");
  EXPECT_THAT(one.summary["classes"].get<std::vector<std::string>>(), ElementsAre("night", "été"));
  EXPECT_EQ(one.summary["evaluated"], 2);
  EXPECT_EQ(one.summary["accuracy"], 1.0);
  EXPECT_THAT(two.losses, testing::Pointwise(testing::DoubleNear(1e-3), one.losses));
}

TEST_F(OwnData, ABadFileStopsTheRunBeforeItStartsUnlessSkipped) {
  scratch_.write("my photos/night/empty.png", "");
  const Outcome stopped = run_dpdemo(scratch_, flags_ + " --out run");
  EXPECT_EQ(stopped.exit_code, 2);
  EXPECT_THAT(stopped.err, AllOf(HasSubstr("my photos/night/empty.png"), HasSubstr("--skip-bad")));
  EXPECT_FALSE(std::filesystem::exists(scratch_.path() / "run"));

  const Outcome skipped = run_dpdemo(scratch_, flags_ + " --skip-bad");
  EXPECT_EQ(skipped.exit_code, 0) << skipped.err;
  EXPECT_THAT(skipped.out, AllOf(HasSubstr("Skipped 1 file"), HasSubstr("held back: 2 of 20")));
}

TEST_F(OwnData, LabelsThatAreAdvisedServeTrainingResumingAndEvaluation) {
  std::string table = "file;time\n";
  for (int i = 0; i < 20; ++i) {
    const std::string name = (i % 2 == 0 ? "night_" : "day_") + std::to_string(i);
    scratch_.write("my photos/" + name + ".png",
                   encode_png({4, 4, 1}, std::vector<uint8_t>(16, i % 2 * 200)));
    table += name + (i % 2 == 0 ? ";dark\n" : ";light\n");
  }
  std::filesystem::remove_all(scratch_.path() / "my photos/night");
  std::filesystem::remove_all(scratch_.path() / "my photos/été");
  for (const auto& [advice, first_class] :
       {std::pair("--labels names", "day"), std::pair("--labels 'my photos/times.csv'", "dark")}) {
    EXPECT_THAT(run_dpdemo(scratch_, flags_).err, HasSubstr(advice));
    const Outcome trained = run_dpdemo(scratch_, flags_ + " --out " + first_class + ' ' + advice);
    EXPECT_THAT(trained.out, HasSubstr(first_class)) << trained.err;
    for (const std::string& command :
         {fmt::format("--resume {} --steps 21", first_class), fmt::format("eval {}", first_class)}) {
      const Outcome outcome = run_dpdemo(scratch_, command);
      EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
    }
    scratch_.write("my photos/times.csv", table);
  }
}

}  // namespace
}  // namespace dpdemo::test
