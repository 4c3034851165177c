#include "tests/data/array_files.h"

// Tiny copies of well-known data sets, under the names and in the layouts in which they are downloaded. Where
// one is refused, the test follows the advice.
namespace dpdemo {
namespace {

using testing::ElementsAre;

class PublishedArrays : public FileTest {
 protected:
  void write_all(const Files& files) const {
    for (const auto& [name, bytes] : files) write(name, bytes);
  }
  Dataset open(const std::string& path = "") const { return open_dataset({folder_ / path}); }
};

TEST_F(PublishedArrays, EmnistHasSeveralSetsOfTransposedCharacters) {
  Files files;
  for (const std::string set : {"gzip/emnist-letters-", "gzip/emnist-balanced-"}) {
    files[set + "train-images-idx3-ubyte.gz"] = gzipped(idx({2, 2, 2}, "abcdefgh"));
    files[set + "train-labels-idx1-ubyte.gz"] = gzipped(idx({2}, {26, 1}));
    files[set + "test-images-idx3-ubyte.gz"] = gzipped(idx({1, 2, 2}, "ijkl"));
    files[set + "test-labels-idx1-ubyte.gz"] = gzipped(idx({1}, {set.ends_with("s-") ? '\2' : '\x2e'}));
    files[set + "mapping.txt"] = "1 65 97\n";
  }
  const std::string letters = "gzip/emnist-letters-train-images-idx3-ubyte.gz";
  expect_refused([&] { open_dataset({write("gzip.zip", zipped(files))}); }, letters, "Unpack it");
  write_all(files);
  expect_refused([&] { open("gzip"); }, letters, "Give --data one of these files");

  const Dataset data = open(letters);
  EXPECT_THAT(data.classes, ElementsAre("A", "B", "Z"));
  EXPECT_THAT(classes_of(data, *data.train), ElementsAre("Z", "A"));
  EXPECT_EQ(image(data, *data.train, 0), bytes_of("acbd"));
  EXPECT_EQ(image(data, *data.test, 0), bytes_of("ikjl"));
  EXPECT_THAT(open("gzip/emnist-balanced-train-labels-idx1-ubyte.gz").classes, ElementsAre("1", "Q", "t"));
}

TEST_F(PublishedArrays, EmnistsTablesAreTransposedToo) {
  const std::string path = write("emnist-letters-train.csv", "26,1,2,3,4\n1,5,6,7,8\n");
  const Dataset data = open_dataset({path});
  EXPECT_THAT(classes_of(data, *data.train), ElementsAre("Z", "A"));
  EXPECT_THAT(image(data, *data.train, 0), ElementsAre(1, 3, 2, 4));

  const Dataset early = open_dataset({.source = path, .early_reading = true});
  EXPECT_THAT(labels_of(*early.train), ElementsAre(26, 1));
  EXPECT_THAT(image(early, *early.train, 0), ElementsAre(1, 2, 3, 4));
}

TEST_F(PublishedArrays, QmnistHasEightNumbersForEachLabel) {
  const auto labels = [](const std::string& digits) {
    std::string values;
    for (const char digit : digits) values += std::string{0, 0, 0, digit} + std::string(28, '\1');
    return gzipped(idx({static_cast<uint32_t>(digits.size()), 8}, values, 0x0c));
  };
  write_all({{"QMNIST/raw/qmnist-train-images-idx3-ubyte.gz", gzipped(idx({2, 2, 2}, "abcdefgh"))},
             {"QMNIST/raw/qmnist-train-labels-idx2-int.gz", labels({5, 0})},
             {"QMNIST/raw/qmnist-train-labels.tsv.gz", gzipped("5\t0\t326\n")},
             {"QMNIST/raw/qmnist-test-images-idx3-ubyte.gz", gzipped(idx({1, 2, 2}, "ijkl"))},
             {"QMNIST/raw/qmnist-test-labels-idx2-int.gz", labels({7})},
             {"QMNIST/raw/xnist-images-idx3-ubyte.xz",
              "\xfd"
              "7zXZ"}});
  const Dataset data = open();
  EXPECT_THAT(classes_of(data, *data.train), ElementsAre("5", "0"));
  EXPECT_THAT(classes_of(data, *data.test), ElementsAre("7"));
  EXPECT_EQ(image(data, *data.train, 0), bytes_of("abcd"));
}

TEST_F(PublishedArrays, KuzushijiHasAnArchiveForEachArray) {
  const auto npz = [](const Shape& shape, const std::vector<int64_t>& values) {
    return zipped({{"arr_0.npy", npy("|u1", shape, values)}});
  };
  const auto write_set = [&](const std::string& set) {
    write_all({{set + "-train-imgs.npz", npz({2, 1, 2}, {1, 2, 3, 4})},
               {set + "-train-labels.npz", npz({2}, {48, 0})},
               {set + "-test-imgs.npz", npz({1, 1, 2}, {5, 6})},
               {set + "-test-labels.npz", npz({1}, {48})},
               {set + "_classmap.csv", "index,codepoint,char\n0,U+3042,あ\n"}});
  };
  write_set("k49");
  const Dataset data = open();
  EXPECT_THAT(classes_of(data, *data.train), ElementsAre("48", "0"));
  EXPECT_THAT(image(data, *data.test, 0), ElementsAre(5, 6));

  write_set("kmnist");
  expect_refused([&] { open(); }, "kmnist-train-imgs.npz", "2 data sets");
  EXPECT_EQ(open("kmnist-train-imgs.npz").origins.test, "'kmnist-test-imgs.npz'");
}

TEST_F(PublishedArrays, MedMnistHasThreePartsAndSometimesSeveralLabels) {
  const auto write_set = [&](const std::string& labels) {
    Files files;
    for (const std::string part : {"train", "val", "test"}) {
      files[part + "_images.npy"] = npy("|u1", {2, 1, 1, 3}, {1, 2, 3, part[1], 5, 6});
      files[part + "_labels.npy"] = labels;
    }
    write("pathmnist.npz", zipped(files));
  };
  write_set(npy("|u1", {2, 3}, {1, 0, 1, 0, 0, 0}));  // as ChestMNIST's findings
  expect_refused([&] { open(); }, "train_labels.npy", "Save one column");
  write_set(npy("|u1", {2, 1}, {1, 0}));
  const Dataset data = open();
  EXPECT_THAT(labels_of(*data.train), ElementsAre(1, 0));
  EXPECT_THAT(image(data, *data.test, 1), ElementsAre('e', 5, 6));
  EXPECT_THAT(data_notes(data), has_note("Left out 1 further file of images, such as 'val_images.npy'"));
}

TEST_F(PublishedArrays, SignLanguageMnistLacksTheLabelNineAndHasEachTableTwice) {
  const std::string header = "label,pixel1,pixel2,pixel3,pixel4\n";
  for (const bool nested : {false, true}) {
    write(std::string(nested ? "sign_mnist_train/" : "") + "sign_mnist_train.csv",
          header + "10,1,2,3,4\n8,5,6,7,8\n");
    write(std::string(nested ? "sign_mnist_test/" : "") + "sign_mnist_test.csv", header + "10,4,3,2,1\n");
  }
  write("amer_sign2.png", fixture("noise.png"));
  const Dataset data = open();
  EXPECT_THAT(data.classes, ElementsAre("8", "10"));
  EXPECT_THAT(labels_of(*data.train), ElementsAre(1, 0));
  EXPECT_THAT(labels_of(*data.test), ElementsAre(1));
}

TEST_F(PublishedArrays, KannadaMnistsTestTableHasRowNumbersAndNoLabels) {
  const std::string pixels = ",pixel0,pixel1,pixel2,pixel3\n";
  write_all({{"train.csv", "label" + pixels + "1,1,2,3,4\n0,5,6,7,8\n"},
             {"test.csv", "id" + pixels + "0,1,2,3,4\n1,5,6,7,8\n"},
             {"Dig-MNIST.csv", "label" + pixels + "0,1,2,3,4\n"},
             {"sample_submission.csv", "id,label\n0,0\n"}});
  const Dataset data = open();
  EXPECT_THAT(labels_of(*data.train), ElementsAre(1, 0));
  EXPECT_THAT(data_notes(data), has_note("1 table with no labels, such as 'test.csv'"));
  EXPECT_THAT(data_notes(data), has_note("2 other tables, such as 'Dig-MNIST.csv'"));
}

TEST_F(PublishedArrays, OptdigitsHasItsLabelLastAndNoHeader) {
  const std::string rows = "0,16,3,4,7\n0,2,16,9,4\n";
  write("optdigits.tra", rows);
  expect_refused([&] { open("optdigits.tra"); }, "a name for each of its 5 columns", "the right one 'label'");
  write("optdigits.tra", "a,b,c,d,label\n" + rows);
  const Dataset data = open("optdigits.tra");
  EXPECT_THAT(classes_of(data, *data.train), ElementsAre("7", "4"));
}

TEST_F(PublishedArrays, Fer2013HasAllPixelsInOneCell) {
  write("fer2013.csv", "emotion,pixels,Usage\n3,70 80 82 72,Training\n0,1 2 3 4,Training\n");
  expect_refused([&] { open(); }, "fer2013.csv", "a column for each pixel");
  write("fer2013.csv", "emotion,p1,p2,p3,p4,Usage\n3,70,80,82,72,Training\n0,1,2,3,4,Training\n");
  expect_refused([&] { open(); }, "fer2013.csv", "'label'");
  write("fer2013.csv", "label,p1,p2,p3,p4,Usage\n3,70,80,82,72,Training\n0,1,2,3,4,Training\n");
  const Dataset data = open();
  EXPECT_THAT(classes_of(data, *data.train), ElementsAre("3", "0"));
  EXPECT_THAT(data_notes(data), has_note("1 column with no pixels, such as 'Usage'"));
}

TEST_F(PublishedArrays, OnlyKerasNamesOutrankFoldersOfPictures) {
  const std::string x = npy("|u1", {2, 1, 1}, {1, 2});
  const std::string y = npy("|u1", {2}, {0, 1});
  write_all({{"cat/1.png", fixture("noise.png")},
             {"dog/1.png", fixture("noise.png")},
             {"X.npy", x},
             {"train_images.npy", x}});
  EXPECT_THAT(open().classes, ElementsAre("cat", "dog"));
  std::filesystem::remove(folder_ / "train_images.npy");
  write_all({{"x_train.npy", x}, {"y_train.npy", y}, {"x_dev.npy", x}, {"y_dev.npy", y}});
  const Dataset data = open();
  EXPECT_EQ(data.origins.test, "'x_dev.npy'");
  EXPECT_THAT(data_notes(data), has_note("2 image or audio files beside the data"));
}

}  // namespace
}  // namespace dpdemo
