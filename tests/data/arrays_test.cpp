#include <cmath>

#include "data/writers.h"
#include "tests/data/array_files.h"

// CIFAR and NumPy files. IDX is in dataset_test.cpp.
namespace dpdemo {
namespace {

using testing::ElementsAre;

using Cifar = FileTest;

std::string record(const std::string& labels, char red) {
  return labels + std::string(1024, red) + std::string(1024, 'g') + std::string(1024, 'b');
}

TEST_F(Cifar, ReadsTenClassesWithTheirNames) {
  write("bin/data_batch_1.bin", record("\1", 'r') + record("\2", 's'));
  write("bin/data_batch_2.bin", record("\1", 't'));
  write("bin/test_batch.bin", record("\2", 'u'));
  write("bin/batches.meta.txt", "airplane\r\nautomobile\r\nbird\r\n\r\n");
  const Dataset data = open_dataset({.source = folder_, .memory_bytes = 4000});
  EXPECT_EQ(data.shape, (ImageShape{32, 32, 3}));
  EXPECT_THAT(data.classes, ElementsAre("automobile", "bird"));
  EXPECT_THAT(labels_of(*data.train), ElementsAre(0, 1, 0));
  EXPECT_THAT(open_dataset({.source = folder_, .early_reading = true}).classes,
              ElementsAre("airplane", "automobile", "bird"));
  Pixels last = image(data, *data.train, 2);
  last.resize(4);
  EXPECT_EQ(last, bytes_of("tgbt"));
  EXPECT_EQ(image(data, *data.test, 0)[0], 'u');
  EXPECT_EQ(open_dataset({folder_ / "bin/data_batch_1.bin"}).train->size(), 2);
  write("bin/batches.meta.txt", "airplane\nautomobile\n");
  expect_refused([&] { open_dataset({folder_}); }, "batches.meta.txt", "none for the label 2");
}

TEST_F(Cifar, ReadsAHundredFineClasses) {
  const Dataset data = open_dataset(
      {write("a.zip", zipped({{"train.bin", record("\3c", 'r')}, {"test.bin", record("\4\5", 's')}}))});
  EXPECT_THAT(classes_of(data, *data.train), ElementsAre("99"));
  EXPECT_THAT(classes_of(data, *data.test), ElementsAre("5"));
  EXPECT_EQ(image(data, *data.test, 0)[0], 's');
}

TEST_F(Cifar, RefusesBadFiles) {
  const Files causes{{"truncated", record("\1", 'r').substr(0, 3000)},
                     {"label 10", record("\n", 'r')},
                     {"web page", "<html>"},
                     {"empty", ""}};
  for (const auto& cause : causes) {
    write("data_batch_1.bin", cause.second);
    expect_refused([&] { open_dataset({folder_}); }, "data_batch_1.bin", cause.first);
  }
}

class Numpy : public FileTest {
 protected:
  std::string floats(const Shape& shape, const std::vector<float>& values) const {
    write_npy(folder_ / "scratch", shape, values);
    return content_of(folder_ / "scratch");
  }

  Dataset open(const std::string& x, const std::string& y) const {
    return open_dataset({write("a.npz", zipped({{"x_train.npy", x}, {"y_train.npy", y}}))});
  }
};

TEST_F(Numpy, ReadsWhatNumpySavedInEveryTypeAndOrder) {
  Pixels all(72);
  for (int i = 0; i < 72; ++i) all[i] = i * 10 % 256;
  for (const std::string name : {"bytes-last", "floats-first", "signed-fortran", "big-endian"}) {
    SCOPED_TRACE(name);
    write("only.npz", fixture("npz/" + name + ".npz"));
    const Dataset data = open_dataset({.source = folder_, .memory_bytes = 30});
    ASSERT_EQ(data.shape, (ImageShape{2, 4, 3}));
    EXPECT_THAT(labels_of(*data.train), ElementsAre(2, 0));
    EXPECT_THAT(labels_of(*data.test), ElementsAre(1));
    EXPECT_EQ(image(data, *data.train, 1), Pixels(all.begin() + 24, all.begin() + 48));
    EXPECT_EQ(image(data, *data.test, 0), Pixels(all.begin() + 48, all.end()));
  }
}

TEST_F(Numpy, TakesAbsentChannelsAndAnyRange) {
  const auto expect_read = [&](const Shape& shape, const std::vector<float>& values, const Pixels& expected) {
    const Dataset data = open(floats(shape, values), floats({1}, {0}));
    EXPECT_EQ(data.shape, (ImageShape{2, 2, 1}));
    EXPECT_EQ(image(data, *data.train, 0), expected);
  };
  expect_read({1, 2, 2}, {0, 1, 2, 200}, {0, 1, 2, 200});
  expect_read({1, 4}, {0.2, 0.4, 0.6, 0.8}, {51, 102, 153, 204});
  expect_read({1, 1, 2, 2}, {-0.6, -0.2, 0.2, 1}, {51, 102, 153, 255});
  expect_read({1, 2, 2, 1}, {-2, -1, 0, 3}, {0, 51, 102, 255});
  expect_read({1, 2, 2}, {0, 0.25, 1, 1.25}, {0, 51, 204, 255});
}

TEST_F(Numpy, KeepsTheLevelsOfTenAndTwelveBits) {
  for (const int white : {1023, 4095}) {
    std::vector<int64_t> ramp(256);
    Pixels all(256);
    for (int i = 0; i < 256; ++i) {
      ramp[i] = i * white / 255;
      all[i] = i;
    }
    for (const char* type : {"<u2", "<i4"}) {
      const Dataset data = open(npy(type, {1, 16, 16}, ramp), floats({1}, {0}));
      EXPECT_EQ(image(data, *data.train, 0), all);
    }
  }
}

TEST_F(Numpy, MakesAClassOfEachLabelThatOccurs) {
  const std::string x = npy("|u1", {3, 1, 1}, {1, 2, 3});
  for (const auto& [low, high] : {std::pair(2019, 2020), {1, 2}, {-1, 1}, {9, 10}, {202001010, 202001011}}) {
    const Dataset data = open(x, npy("<i8", {3}, {high, low, high}));
    EXPECT_THAT(data.classes, ElementsAre(std::to_string(low), std::to_string(high)));
    EXPECT_THAT(labels_of(*data.train), ElementsAre(1, 0, 1));
  }
  open(x, npy("<i8", {3}, {2020, 2019, 2020}));
  const Dataset early = open_dataset({.source = folder_ / "a.npz", .early_reading = true});
  EXPECT_EQ(early.classes, numbered_classes(2021));
  EXPECT_THAT(labels_of(*early.train), ElementsAre(2020, 2019, 2020));
}

TEST_F(Numpy, AnOutlierDoesNotSetTheScale) {
  const std::string y = npy("|u1", {6}, {0, 1, 9, 1, 0, 1});
  for (const auto& [white, outlier] : {std::pair(1, 200), {255, 999}, {255, -9999}, {1023, 65535}}) {
    const std::string x = npy("<i4", {6, 1, 2}, {0, white, 0, 1, 0, outlier, 0, white, 1, 0, white, 0});
    expect_refused([&] { open(x, y); }, "x_train.npy[2]", "--skip-bad");
    const Dataset data = open_dataset({.source = folder_ / "a.npz", .skip_bad = true});
    EXPECT_THAT(classes_of(data, *data.train), ElementsAre("0", "1", "1", "0", "1"));
    EXPECT_THAT(image(data, *data.train, 2), ElementsAre(0, 255));
    EXPECT_THAT(data_notes(data), has_note("Left out 1 image with values far outside"));
  }
  // A bright image among dark ones changes no scale, and a long tail is no leap.
  EXPECT_EQ(open(npy("<i4", {6, 1, 1}, {0, 9, 255, 3, 4, 5}), y).train->size(), 6);
  EXPECT_EQ(open(npy("<i4", {6, 1, 1}, {0, 500, 4000, 700, 1500, 900}), y).train->size(), 6);
}

TEST_F(Numpy, SaysWhichFileIsMissing) {
  const std::string x = npy("|u1", {2, 1, 1}, {1, 2});
  const std::string y = npy("|u1", {2}, {0, 1});
  expect_refused([&] { open_dataset({write("faces.npy", x)}); }, "faces.npy", "x_train.npy");
  expect_refused([&] { open_dataset({write("x_train.npy", x)}); }, "x_train.npy", "Put y_train.npy");
  write("y_train.npy", y);
  expect_refused([&] { open_dataset({write("val_images.npy", x)}); }, "val_images.npy", "Put val_labels.npy");
  write("val_labels.npy", y);
  EXPECT_EQ(open_dataset({folder_ / "x_train.npy"}).test->size(), 2);
}

TEST_F(Numpy, RefusesBadArrays) {
  const std::string x = floats({1, 2, 2}, {0, 1, 2, 3});
  const std::string y = floats({1}, {0});
  std::string objects = x;
  objects.replace(objects.find("<f4'"), 4, "|O' ");
  expect_refused([&] { open(x, floats({2}, {0, 1})); }, "a.npz/y_train.npy", "2 labels");
  expect_refused([&] { open(x, floats({1}, {0.5})); }, "y_train.npy", "not a whole number");
  expect_refused([&] { open(x, floats({1, 2}, {1, 1})); }, "y_train.npy", "one-hot");
  expect_refused([&] { open(floats({1, 2, 1}, {0, NAN}), y); }, "x_train.npy", "NaN");
  expect_refused([&] { open(floats({1, 3}, {0, 1, 2}), y); }, "x_train.npy", "Reshape");
  expect_refused(
      [&] {
        open(floats({1, 5000, 1}, std::vector<float>(5000)), y);
      },
      "x_train.npy", "1 to 4096");
  expect_refused([&] { open(objects, y); }, "x_train.npy", "pickled objects");
  for (size_t size = 6; size < x.size(); size += 7)
    expect_refused([&] { open(x.substr(0, size), y); }, "x_train.npy", "truncated");
  expect_refused(
      [&] {
        open_dataset({write("a.npz", zipped({{"x_train.npy", x}}))});
      },
      "x_train.npy", "y_train");
  expect_refused([&] { open_dataset({write("a.npz", zipped({{"arr_0.npy", x}}))}); }, "arr_0.npy", "x_train");
}

}  // namespace
}  // namespace dpdemo
