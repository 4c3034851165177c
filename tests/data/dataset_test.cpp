#include "data/dataset.h"

#include <numeric>
#include <set>

#include "tests/data/array_files.h"

namespace dpdemo {
namespace {

using testing::ElementsAre;

constexpr const char* train_images = "train-images-idx3-ubyte";
constexpr const char* train_labels = "train-labels-idx1-ubyte";

class Idx : public FileTest {
 protected:
  void SetUp() override {
    FileTest::SetUp();
    write(train_images, images_);
    write(train_labels, idx({2}, {2, 0}));
  }

  Dataset open(int resolution = 0) const { return open_dataset({folder_.string(), resolution}); }

  void expect_file_refused(const std::string& name, const std::string& bytes, const std::string& cause) {
    write(name, bytes);
    expect_refused([&] { open(); }, (folder_ / name).string(), cause);
  }

  std::string images_ = idx({2, 2, 3}, "abcdefghijkl");
};

TEST_F(Idx, ReadsTrainingFilesAlone) {
  const Dataset data = open();
  EXPECT_EQ(data.shape, (ImageShape{2, 3, 1}));
  EXPECT_THAT(data.classes, ElementsAre("0", "2"));
  EXPECT_THAT(labels_of(*data.train), ElementsAre(1, 0));
  EXPECT_THAT(image(data, *data.train, 1), ElementsAre('g', 'h', 'i', 'j', 'k', 'l'));
  EXPECT_EQ(data.test, nullptr);
}

TEST_F(Idx, ReadsGzippedColourFilesUnderEitherSpelling) {
  write(train_images, gzipped(idx({2, 1, 2, 3}, "abcdefghijkl")));
  write("t10k-images.idx4-ubyte.gz", gzipped(idx({1, 1, 2, 3}, "mnopqr")));
  write("t10k-labels.idx1-ubyte", idx({1}, "\xc8"));
  std::filesystem::create_directory(folder_ / "t10k-labels-idx1-ubyte");  // as some archives unpack
  const Dataset data = open();
  EXPECT_EQ(data.shape, (ImageShape{1, 2, 3}));
  EXPECT_THAT(data.classes, ElementsAre("0", "2", "200"));
  ASSERT_NE(data.test, nullptr);
  EXPECT_EQ(data.test->label(0), 2);
  EXPECT_THAT(image(data, *data.test, 0), ElementsAre('m', 'n', 'o', 'p', 'q', 'r'));
}

TEST_F(Idx, IsFoundBelowAFolderAndInAZipButNotTwice) {
  const Files files{{"MNIST/raw/train-images.idx3-ubyte.gz", gzipped(images_)},
                    {"MNIST/raw/train-labels.idx1-ubyte", idx({2}, "ab")}};
  const Dataset data = open_dataset({write("mnist.zip", zipped(files))});
  EXPECT_EQ(image(data, *data.train, 0), bytes_of("abcdef"));
  for (const auto& [name, bytes] : files) write("two/" + name, bytes);
  EXPECT_EQ(open_dataset({folder_ / "two"}).classes[1], "98");
  for (const auto& [name, bytes] : files) write("two/Fashion" + name, bytes);
  expect_refused([&] { open_dataset({folder_ / "two"}); }, "FashionMNIST/raw", "the one that you mean");
}

TEST_F(Idx, ReadsWiderValues) {
  write(train_images, idx({2, 1, 2}, {0, 0, 1, 0x55, 2, '\xaa', 3, '\xff'}, 0x0b));
  write(train_labels, idx({2}, {1, '\xff'}, 0x09));
  const Dataset data = open();
  EXPECT_THAT(classes_of(data, *data.train), ElementsAre("1", "-1"));
  EXPECT_THAT(image(data, *data.train, 1), ElementsAre(170, 255));
}

TEST_F(Idx, StreamsWhatDoesNotFitInMemory) {
  for (const std::string& bytes : {images_, gzipped(images_)}) {
    write(train_images, bytes);
    const Dataset data = open_dataset({.source = folder_, .memory_bytes = 6});
    EXPECT_FALSE(data.train->reads_quickly());
    EXPECT_EQ(image(data, *data.train, 0), bytes_of("abcdef"));
    EXPECT_EQ(image(data, *data.train, 1), bytes_of("ghijkl"));
  }
}

TEST_F(Idx, NeedsNoLabelsForAGanAndFollowsItsSides) {
  std::filesystem::remove(folder_ / train_labels);
  const Dataset data = open_dataset({.source = folder_, .sides = {2, 4, 8}, .needs_labels = false});
  EXPECT_EQ(data.shape, (ImageShape{4, 4, 1}));
  EXPECT_FALSE(data.preprocessing.crop);
}

TEST_F(Idx, RefusesAFileCutAtAnyByte) {
  expect_file_refused(train_images, "", "empty");
  for (const std::string& whole : {images_, gzipped(images_)}) {
    for (size_t size = 1; size < whole.size(); ++size) {
      expect_file_refused(train_images, whole.substr(0, size), "truncated");
    }
  }
}

TEST_F(Idx, RefusesDamagedAndForeignFiles) {
  std::string wrong_checksum = gzipped(images_);
  wrong_checksum[wrong_checksum.size() - 6] ^= 1;
  expect_file_refused(train_images, wrong_checksum, "damaged");
  expect_file_refused(train_images, images_ + "x", "longer than its header says");
  expect_file_refused(train_images, "\n<!DOCTYPE html><html>404</html>", "web page");
  expect_file_refused(train_images, "version https://example.org/spec/v1\n", "git lfs pull");
  expect_file_refused(train_images, "label,pixel0\n", "not an IDX file");
  expect_file_refused(train_images, idx({2, 1, 1}, "12345678", 0x0f), "no type 0x0f");
}

TEST_F(Idx, RefusesAbsurdSizesWithoutAllocatingThem) {
  expect_file_refused(train_images, idx({2, 0xffffffff, 0xffffffff}, "ab"), "no file is as large");
  expect_file_refused(train_images, idx({2, 5000, 1}, "ab"), "a side must be");
  expect_file_refused(train_images, idx({2, 0, 3}, ""), "no values");
  expect_file_refused(train_images, idx({2, 4, 2, 2}, pattern(32)), "2 channels");
  expect_file_refused(train_images, idx({0, 2, 3}, ""), "no values");
  write(train_labels, idx({100000}, pattern(100000)));
  expect_file_refused(train_images, gzipped(idx({100000, 4096, 4096, 3}, "ab")), "truncated");
}

TEST_F(Idx, RefusesFilesThatDoNotBelongTogether) {
  expect_file_refused("t10k-images-idx3-ubyte", idx({1, 3, 2}, "abcdef"), "t10k-labels-idx1-ubyte");
  write("t10k-labels-idx1-ubyte", idx({1}, "a"));
  expect_refused([&] { open(); }, "t10k-images-idx3-ubyte", "3x2 grey");
  expect_file_refused(train_labels, idx({3}, "abc"), "3 labels");
  expect_file_refused(train_labels, images_, "does not hold labels");
  expect_file_refused(train_images, idx({2}, "ab"), "does not hold images");
}

TEST_F(Idx, RefusesAPathWithNoData) {
  const auto expect_path_refused = [](const std::string& path, const std::string& cause) {
    expect_refused([&] { open_dataset({path}); }, path, cause);
  };
  expect_path_refused(folder_ / "other", "fashion-mnist, shapes or synthetic");
  expect_path_refused(write("digits", images_), train_labels);
  EXPECT_EQ(open_dataset({folder_ / train_images}).train->size(), 2);
  std::filesystem::create_directory(folder_ / "other");
  expect_path_refused(folder_ / "other", train_images);
}

// The expected values are from torch.nn.functional.interpolate(mode="bilinear", antialias=True).
TEST_F(Idx, ResizesAsPyTorchDoes) {
  const auto expect_resized = [&](const std::string& images, int resolution,
                                  const std::vector<float>& expected) {
    for (const std::string prefix : {"train", "t10k"}) {
      write(prefix + "-images-idx3-ubyte", images);
      write(prefix + "-labels-idx1-ubyte", idx({1}, "a"));
    }
    const Dataset data = open(resolution);
    const Pixels pixels = image(data, *data.train, 0);
    EXPECT_THAT(std::vector<float>(pixels.begin(), pixels.end()),
                testing::Pointwise(testing::FloatNear(0.5F), expected));
    EXPECT_EQ(image(data, *data.test, 0), pixels);
    EXPECT_THAT(data.classes, ElementsAre("97"));
  };
  expect_resized(idx({1, 7, 5, 3}, pattern(105)), 3,
                 {112.22, 128.8,  151.53, 145.83, 153.22, 117.73, 93.33,  142.63, 119.73,
                  164.1,  107.92, 123.82, 108.92, 148.13, 107.65, 117.19, 106.96, 127.93,
                  169.08, 103.45, 130.18, 113.86, 147.6,  122.21, 146.1,  144.55, 109.98});
  expect_resized(idx({1, 2, 3}, pattern(6)), 5,
                 {0.0,   15.2, 38.0,  69.2,   90.0,  15.6,   32.48, 57.8,  76.16, 88.4,  78.0,  101.6, 137.0,
                  104.0, 82.0, 140.4, 170.72, 216.2, 131.84, 75.6,  156.0, 188.0, 236.0, 138.8, 74.0});
  expect_refused([&] { open(100000); }, "--resolution 100000", "1 to 4096");
}

TEST(FashionMnist, HasItsKnownContents) {
  if (default_data_source() != "fashion-mnist") {
    expect_refused([] { open_dataset({"fashion-mnist"}); }, "Fashion-MNIST",
                   "apt-get install dataset-fashion-mnist");
    GTEST_SKIP() << "the package dataset-fashion-mnist is not installed";
  }
  const Dataset data = open_dataset({"fashion-mnist"});
  EXPECT_EQ(data.shape, (ImageShape{28, 28, 1}));
  EXPECT_EQ(data.train->size(), 60000);
  EXPECT_EQ(data.test->size(), 10000);
  EXPECT_EQ(data.classes.at(data.train->label(0)), "Ankle boot");
  const Pixels first = image(data, *data.train, 0);
  EXPECT_EQ(std::accumulate(first.begin(), first.end(), 0), 76247);
}

TEST(Shapes, IsTheSameEachTimeAndItsTestImagesAreNew) {
  const Dataset data = open_dataset({"shapes"});
  const Dataset again = open_dataset({"shapes"});
  std::set<Pixels> seen;
  std::vector<int> per_class(data.classes.size());
  for (int i = 0; i < 500; ++i) {
    ASSERT_EQ(image(data, *data.train, i), image(again, *again.train, i));
    seen.insert(image(data, *data.train, i));
    seen.insert(image(data, *data.test, i));
    ++per_class.at(data.test->label(i));
  }
  EXPECT_EQ(seen.size(), 1000U);
  EXPECT_THAT(per_class, testing::Each(50));
}

TEST(Synthetic, TakesTheModelsShapeAndHasNoTestSet) {
  const Dataset data = open_dataset(
      {.source = "synthetic", .resolution = 64, .synthetic_shape = {224, 224, 3}, .synthetic_classes = 7});
  EXPECT_EQ(data.shape, (ImageShape{64, 64, 3}));
  EXPECT_EQ(data.classes.size(), 7U);
  EXPECT_EQ(data.train->size(), 50000);
  EXPECT_EQ(data.test, nullptr);
  std::set<Pixels> images;
  std::set<int> labels;
  for (int i = 49900; i < 50000; ++i) {
    images.insert(image(data, *data.train, i));
    labels.insert(data.train->label(i));
  }
  EXPECT_EQ(images.size(), 100U);
  EXPECT_THAT(labels, ElementsAre(0, 1, 2, 3, 4, 5, 6));
}

}  // namespace
}  // namespace dpdemo
