#include <cmath>

#include "data/writers.h"
#include "tests/data/data_files.h"

// CIFAR, NumPy and CSV files. IDX is in dataset_test.cpp.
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
  EXPECT_THAT(data.classes, ElementsAre("airplane", "automobile", "bird"));
  EXPECT_THAT(labels_of(*data.train), ElementsAre(1, 2, 1));
  Pixels last = image(data, *data.train, 2);
  last.resize(4);
  EXPECT_EQ(last, bytes_of("tgbt"));
  EXPECT_EQ(image(data, *data.test, 0)[0], 'u');
  EXPECT_EQ(open_dataset({folder_ / "bin/data_batch_1.bin"}).train->size(), 2);
}

TEST_F(Cifar, ReadsAHundredFineClasses) {
  const Dataset data = open_dataset(
      {write("a.zip", zipped({{"train.bin", record("\3c", 'r')}, {"test.bin", record("\4\5", 's')}}))});
  EXPECT_EQ(data.classes.size(), 100U);
  EXPECT_EQ(data.train->label(0), 99);
  EXPECT_EQ(data.test->label(0), 5);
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
}

TEST_F(Numpy, RefusesBadArrays) {
  const std::string x = floats({1, 2, 2}, {0, 1, 2, 3});
  const std::string y = floats({1}, {0});
  std::string objects = x;
  objects.replace(objects.find("<f4'"), 4, "|O' ");
  expect_refused([&] { open(x, floats({2}, {0, 1})); }, "a.npz/y_train.npy", "2 labels");
  expect_refused([&] { open(x, floats({1}, {-1})); }, "y_train.npy", "Number the classes from 0");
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

class Csv : public FileTest {
 protected:
  Dataset open(const std::string& text, bool skip_bad = false) const {
    return open_dataset({.source = write("a.csv", text), .skip_bad = skip_bad});
  }

  const std::string header_ = "label,pixel0,pixel1,pixel2,pixel3\n";
  const std::string plain_ = header_ + "2,0,51,102,255\n0,255,0,0,0\n";
};

TEST_F(Csv, ReadsTheSameHoweverItWasSaved) {
  for (const std::string& text : std::vector<std::string>{
           plain_, gzipped(plain_), "2,0,51,102,255\r0,255,0,0,0",
           "\xef\xbb\xbfLabel;a;b;c;d\r\n\r\n2;0;51;102;255\r\n;;;;\r\n0;255;0;0;0\r\n\r\n",
           "sep=;\nMy digits;;;;\nlabel;a;b;c;d;\n2,0;0;0,2;0,4;1;\n0;1;0;0;0;\n",
           "\"a\", \"b,\", c, d, \"label\"\n\"0\", 51, 102.0, 2.55e2, \"2\"\n255, 0, 0, 0, 0\n",
           "\t1x1\t1x2\tdigit\t2x1\t2x2\n0\t0\t51\t2\t102\t255\n1\t255\t0\t0\t0\t0\n",
           "p10,p9,label,p11,p8,remark\n102,51,2,255,0,smudged\n0,0,0,0,255,\n",
           "id,p1,p2,p3,p4,kind\n7,0,51,102,255,2\n8,255,0,0,0,0\n"}) {
    SCOPED_TRACE(text);
    const Dataset data = open(text);
    ASSERT_EQ(data.shape, (ImageShape{2, 2, 1}));
    EXPECT_THAT(data.classes, ElementsAre("0", "1", "2"));
    EXPECT_THAT(labels_of(*data.train), ElementsAre(2, 0));
    EXPECT_THAT(image(data, *data.train, 0), ElementsAre(0, 51, 102, 255));
  }
}

TEST_F(Csv, ReadsNamedClassesAndATestFile) {
  write("signs_train.csv", "y,1,2,3,4\nZéro,1,2,3,4\n");
  write("signs_test.csv", header_ + "a,5,6,7,8\ny,1,2,3,4\n");
  const Dataset data = open_dataset({folder_});
  EXPECT_THAT(data.classes, ElementsAre("Zéro", "a", "y"));
  EXPECT_THAT(labels_of(*data.train), ElementsAre(2, 0));
  EXPECT_THAT(labels_of(*data.test), ElementsAre(1, 2));
}

TEST_F(Csv, SplitsKagglesDownloadWhoseTestFileHasNoLabels) {
  std::string train = header_;
  for (int i = 0; i < 20'000; ++i)
    train += fmt::format("{},{},0,0,255\r\n", i % 2, i % 2 + 7);  // longer than any buffer
  const Files files{{"train.csv", train},
                    {"test.csv", "p0,p1,p2,p3\n1,2,3,4\n"},
                    {"sample_submission.csv", "ImageId,Label\n"}};
  const Dataset data = open_dataset({.source = write("a.zip", zipped(files)), .memory_bytes = 70'000});
  EXPECT_EQ(data.train->size(), 18'000);
  ASSERT_EQ(data.test->size(), 2000);
  for (int i = 0; i < 2000; ++i)
    ASSERT_THAT(image(data, *data.test, i), ElementsAre(data.test->label(i) + 7, 0, 0, 255));
  EXPECT_THAT(data.notes, has_note("test.csv', which has no labels"));
}

TEST_F(Csv, NamesABadRowOrSkipsIt) {
  const Files causes{{"line 5: it has 3 values", "1,2,3"},
                     {"line 5: 'nan' in column 3", "1,2,nan,4,5"},
                     {"line 5: '' in column 2", "1,,3,4,5"},
                     {"line 5: the label ''", ",2,3,4,5"},
                     {"line 5: the label '0.5'", "0.5,2,3,4,5"}};
  for (const auto& cause : causes) {
    const std::string text = plain_ + "\r\n" + cause.second;
    expect_refused([&] { open(text); }, "a.csv", cause.first);
    const Dataset data = open(text, /*skip_bad=*/true);
    EXPECT_EQ(data.train->size(), 2);
    EXPECT_THAT(data.notes, has_note("Skipped 1 bad row"));
  }
}

TEST_F(Csv, RefusesOtherTables) {
  const Files causes{{"not a table of pixels", "file,label\na.jpg,cat\n"},
                     {"grey square", "label,a,b,c,d,e\n"},
                     {"no usable images", header_},
                     {"no labels", "a,b,c,d\n1,2,3,4\n"},
                     {"first column", "0,1,2,3,1\n0,3,2,1,2\n"},
                     {"CSV UTF-8", std::string("\xff\xfel\0a\0", 6)}};
  for (const auto& cause : causes) expect_refused([&] { open(cause.second); }, "a.csv", cause.first);
}

}  // namespace
}  // namespace dpdemo
