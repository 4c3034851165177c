#include <sys/wait.h>
#include <unistd.h>

#include <set>

#include "data/parallel.h"
#include "data/summary.h"
#include "tests/data/layouts.h"

// Folders and zips of image files.
namespace dpdemo {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

enum class Packing { folder, stored_zip, deflated_zip };

class Folders : public FileTest, public testing::WithParamInterface<Packing> {
 protected:
  Dataset open(const Files& files, DataRequest request = {}) {
    const std::string name = "data " + std::to_string(++opened_);
    request.source = folder_ / name;
    if (GetParam() == Packing::folder) {
      for (const auto& [path, bytes] : files) write(fs::path(name) / path, bytes);
    } else {
      write(name, zipped(files, GetParam() == Packing::deflated_zip));
    }
    return open_dataset(request);
  }

  static std::vector<int> shades(const Dataset& data, const Images& images) {
    Pixels pixels(images.size() * data.shape.bytes());
    read_images(images, 0, images.size(), pixels, /*threads=*/3);
    std::vector<int> firsts;
    for (size_t at = 0; at < pixels.size(); at += data.shape.bytes()) firsts.push_back(pixels[at]);
    return firsts;
  }

  static Files numbered_files(int count) {
    Files files;
    for (int i = 0; i < count; ++i) files[fmt::format("{}/{:03}.png", i < 20 ? "a" : "b", i)] = png(i);
    return files;
  }

  int opened_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Packed, Folders,
                         testing::Values(Packing::folder, Packing::stored_zip, Packing::deflated_zip));

TEST_P(Folders, OddNamesAndStrayFilesChangeNoLabel) {
  const Dataset data = open({{"pets/Zoo/a.PNG", png(1)},
                             {"pets/chat égaré/un été.jpg", png(2)},
                             {"pets/chat égaré/deep/no ending", png(3)},
                             {"pets/train/b.Png", png(4)},
                             {"pets/train/._b.Png", "\5\x16\7"},
                             {"pets/.DS_Store", "x"},
                             {"__MACOSX/pets/Zoo/a.PNG", "x"},
                             {"pets/Zoo/Thumbs.db", "x"},
                             {"pets/.ipynb_checkpoints/a.png", png(9)},
                             {"pets/Zoo/.ipynb_checkpoints/a.png", png(9)},
                             {"pets/about/README.txt", "BMW"},
                             {"pets/labels.csv", "a,b"},
                             {"pets/cover.png", png(9)}});
  EXPECT_THAT(data.classes, ElementsAre("Zoo", "chat égaré", "train"));
  EXPECT_THAT(shades(data, *data.train), ElementsAre(1, 3, 2, 4));
  EXPECT_THAT(labels_of(*data.train), ElementsAre(0, 1, 1, 2));
  EXPECT_THAT(data_notes(data),
              testing::AllOf(has_note("1 file in 'about'"), has_note("labels.csv"), has_note("cover.png")));
}

TEST_P(Folders, UsesTheTestPartThatIsThere) {
  const Files train{{"Train/cat/1.png", png(1)}, {"Train/dog/2.png", png(2)}};
  const auto with = [&](Files more) {
    more.insert(train.begin(), train.end());
    return more;
  };
  const Dataset both = open(with({{"val/dog/3.png", png(3)}, {"test/cat/4.png", ""}}));
  EXPECT_THAT(shades(both, *both.train), ElementsAre(1, 2));
  EXPECT_THAT(shades(both, *both.test), ElementsAre(3));
  EXPECT_THAT(labels_of(*both.test), ElementsAre(1));
  EXPECT_EQ(open(with({{"test/test/cat/4.png", png(4)}})).test->size(), 1);
  EXPECT_EQ(open(with({{"test/5.png", png(5)}, {"val/images/6.png", png(6)}})).test, nullptr);
  expect_refused(
      [&] {
        open(with({{"val/cat/3.png", png(3)}, {"val/Dog/3.png", png(3)}}));
      },
      "val/Dog", "does not have");

  const Dataset evaluated = open(with({{"test/dog/3.png", png(3)}}), {.evaluate_only = true});
  EXPECT_EQ(evaluated.train, nullptr);
  EXPECT_THAT(labels_of(*evaluated.test), ElementsAre(1));
  EXPECT_THAT(open({{"dog/3.png", png(3)}}, {.evaluate_only = true}).classes, ElementsAre("dog"));
}

TEST_P(Folders, HoldsBackTheSameTenthOfEachClassEveryTime) {
  const Dataset data = open(numbered_files(50));
  EXPECT_THAT(labels_of(*data.test), ElementsAre(0, 0, 1, 1, 1));
  const std::vector<int> test = shades(data, *data.test);
  EXPECT_THAT(test,
              ElementsAre(4, 7, 21, 24, 28));  // a resumed run relies on the split, so it must not change
  std::set<int> all(test.begin(), test.end());
  for (const int shade : shades(data, *data.train)) EXPECT_TRUE(all.insert(shade).second);
  EXPECT_EQ(all.size(), 50U);
  EXPECT_THAT(data_notes(data), has_note("5 of 50"));
  EXPECT_EQ(open(numbered_files(50), {.evaluate_only = true}).test->size(), 50);
}

TEST_P(Folders, AFlatOneServesAGanButNotAClassifier) {
  for (const Files& files : {Files{{"1.png", png(1)}, {"2.png", png(2)}},
                             Files{{"test/1.png", png(1)}, {"train/2.png", png(2)}}}) {
    const Dataset data = open(files, {.needs_labels = false});
    EXPECT_THAT(shades(data, *data.train), ElementsAre(1, 2));
    EXPECT_EQ(data.test, nullptr);
    expect_refused([&] { open(files); }, folder_, "a folder for each class");
  }
}

TEST_P(Folders, ChoosesASizeAndChannels) {
  const auto shape = [&](const std::string& a, const std::string& b, DataRequest request = {}) {
    request.synthetic_shape = {28, 28, 1};
    return open({{"a/1.png", a}, {"b/1.png", b}}, request).shape;
  };
  EXPECT_EQ(shape(png(1, 6, 9), png(2, 6, 9)), (ImageShape{6, 9, 1}));
  EXPECT_EQ(shape(png(1, 6, 9), png(2, 9, 6)), (ImageShape{28, 28, 1}));
  EXPECT_EQ(shape(png(1, 1, 5000), png(2, 1, 5000)), (ImageShape{28, 28, 1}));
  EXPECT_EQ(shape(png(1, 16, 30), fixture("colour/exif-6.jpg")), (ImageShape{16, 30, 3}));
  EXPECT_EQ(shape(png(1), png(2), {.resolution = 7, .channels = 3}), (ImageShape{7, 7, 3}));
  EXPECT_EQ(shape(png(1, 300, 300), png(2, 300, 300), {.sides = {256, 512, 1024}}),
            (ImageShape{512, 512, 1}));
  EXPECT_EQ(shape(png(1), fixture("colour/rgb.png"), {.preprocessing = Preprocessing{.shape = {5, 3, 1}}}),
            (ImageShape{5, 3, 1}));
}

TEST_P(Folders, ListsBadFilesOrSkipsThem) {
  const Files files{{"a/good.png", png(1)},
                    {"a/empty.png", ""},
                    {"b/cut.jpg", fixture("large.jpg").substr(0, 900)},
                    {"b/good.png", png(2)},
                    {"b/page.jpg", "<html>"}};
  for (const char* fault :
       {"a/empty.png' is empty", "b/cut.jpg' is truncated", "b/page.jpg' is a web page", "--skip-bad"}) {
    expect_refused([&] { open(files); }, "3 files", fault);
  }
  const Dataset data = open(files, {.skip_bad = true});
  EXPECT_THAT(shades(data, *data.train), ElementsAre(1, 2));
  EXPECT_EQ(data.shape.channels, 1);
  EXPECT_THAT(data_notes(data), testing::AllOf(has_note("Skipped 3 files"), has_note("b/cut.jpg")));
  expect_refused(
      [&] {
        open({{"a/1.png", ""}, {"b/1.png", ""}}, {.skip_bad = true});
      },
      "b/1.png", "leaves no data");
}

TEST_P(Folders, ForkedProcessesReadSideBySide) {
  const Dataset data = open(numbered_files(30), {.needs_labels = false});
  const std::vector<int> expected = shades(data, *data.train);
  const auto reads_right = [&] {
    try {
      bool right = true;
      for (int round = 0; round < 30; ++round) right &= shades(data, *data.train) == expected;
      return right;
    } catch (const Error&) {
      return false;
    }
  };
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) _exit(reads_right() ? 0 : 1);
  EXPECT_TRUE(reads_right());
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

using OtherData = FileTest;

TEST_F(OtherData, LinksAreFollowedButNotInCircles) {
  write("store/1.png", fixture("grey/grey.png"));
  write("data/a/1.png", fixture("grey/grey.png"));
  fs::create_directory_symlink("../store", folder_ / "data/b");
  fs::create_directory_symlink("..", folder_ / "data/a/up");
  const Dataset data = open_dataset({folder_ / "data"});
  EXPECT_THAT(labels_of(*data.train), ElementsAre(0, 1));

  fs::create_symlink("nowhere", folder_ / "data/a/2.png");
  expect_refused([&] { open_dataset({folder_ / "data"}); }, "a/2.png", "No such file");
  write("store/1.png", "");
  expect_refused([&] { image(data, *data.train, 1); }, "b/1.png", "--skip-bad");
}

TEST(InputAdvice, IsPointedOutOnlyWhereReadingIsWorkAndADeviceWaits) {
  const Dataset files = open_dataset({.source = fixture_path("grey"), .needs_labels = false});
  EXPECT_THAT(
      slow_input_advice(files, 0.6, /*on_gpus=*/false).value_or(""),
      testing::AllOf(testing::HasSubstr("60%"), testing::HasSubstr("16x30"), testing::HasSubstr("--cores")));
  EXPECT_EQ(slow_input_advice(files, 0.05, false), std::nullopt);
  EXPECT_EQ(slow_input_advice(open_dataset({"shapes"}), 0.6, false), std::nullopt);
}

TEST_F(OtherData, ADamagedZipIsRefused) {
  const std::string bitmap = fixture("colour/rgb.bmp");
  std::string zip = zipped({{"a\\1.bmp", bitmap}, {"./b/1.bmp", bitmap}}, /*compressed=*/false);
  EXPECT_THAT(open_dataset({write("a.zip", zip)}).classes, ElementsAre("a", "b"));
  expect_refused([&] { open_dataset({write("a.zip", zip.substr(0, 2000))}); }, "a.zip", "truncated");
  zip[1000] ^= 1;  // in the pixels, where only the checksum shows it
  expect_refused([&] { open_dataset({write("a.zip", zip)}); }, "a.zip/b/1.bmp", "damaged");
}

TEST_F(OtherData, MistakenFilesGetTheirRemedy) {
  const std::string pickle =
      "\x80\x02}q\x01(U\x0b"
      "batch_label";
  const Files remedies{{"not the page that links to it", "\n<!DOCTYPE html>"},
                       {"binary version", pickle},
                       {"Unpack it", gzipped(std::string(257, '\0') + "ustar")},
                       {"Download or copy it again", ""}};
  for (const auto& remedy : remedies) {
    const fs::path path = write("one/data.zip", remedy.second);
    expect_refused([&] { open_dataset({path}); }, path, remedy.first);
    if (!remedy.second.empty())
      expect_refused([&] { open_dataset({path.parent_path()}); }, path, remedy.first);
  }
  write("cifar/cifar-10-batches-py/data_batch_1", pickle);
  write("cifar/cifar-10-batches-py/readme.html", "<meta>");
  expect_refused([&] { open_dataset({folder_ / "cifar"}); }, "data_batch_1", "binary version");
  expect_refused(
      [&] {
        open_dataset({write("a.pth", zipped({{"a/data.pkl", pickle}}))});
      },
      "a.pth", "numpy.savez");
  expect_refused([&] { open_dataset({fixture_path("noise.png")}); }, "noise.png", "the folder that holds");
}

}  // namespace
}  // namespace dpdemo
