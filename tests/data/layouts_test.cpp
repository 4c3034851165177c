#include "tests/data/layouts.h"

// Which folders are classes, which are parts, and which are neither.
namespace dpdemo {
namespace {

TEST_F(Layout, PartsHaveManyNames) {
  for (const auto& [train, test] : Files{{"training_set", "test_set"},
                                         {"seg_train/seg_train", "seg_test/seg_test"},
                                         {"Training", "Testing"},
                                         {"TrainData", "ValData"},
                                         {"train2017", "val2017"},
                                         {"trainset", "testset"},
                                         {"1 Train images", "2 Validation images"},
                                         {"all/all/train/images", "all/all/eval/images"},
                                         {"train_test/TRAIN", "train_test/holdout"}}) {
    make({train + "/cat/a.png", train + "/dog/a.png", test + "/cat/a.png", test + "/dog/a.png"});
    EXPECT_EQ(read(), "cat:1 dog:2 | cat:3 dog:4") << train;
    EXPECT_THAT(open().origins.test, testing::HasSubstr(test));
  }
}

TEST_F(Layout, PartsMayLieInsideTheClasses) {
  make({"cat/train/a.png", "dog/train/a.png", "cat/test/a.png", "dog/test/a.png"});
  EXPECT_EQ(read(), "cat:1 dog:2 | cat:3 dog:4");
}

TEST_F(Layout, AClassMayHaveThePartsWordInItsName) {
  make({"bus/a.png", "test_tube/a.png", "train/a.png"});
  EXPECT_EQ(read(), "bus:1 test_tube:2 train:3");
  make({"a/x/1.png", "b/y/1.png", "c/z/1.png", "train_station/in/1.png", "train_station/out/1.png"});
  EXPECT_EQ(read(), "a:1 b:2 c:3 train_station:4 train_station:5");
}

TEST_F(Layout, TwoLevelsThatCouldBeClassesAreRefused) {
  const std::vector<std::string> images{"lernen/cat/a.png", "lernen/dog/a.png", "pruefen/cat/a.png",
                                        "pruefen/dog/a.png"};
  make(images);
  follow("--data '");
  EXPECT_EQ(read(), "cat:1 dog:2");
  make(images);
  follow("--labels folders");
  EXPECT_EQ(read(), "lernen:1 lernen:2 pruefen:3 pruefen:4");
  make(images);
  expect_refusal("either level", "rename them train and test");
  std::filesystem::rename(folder_ / "set/lernen", folder_ / "set/train");
  std::filesystem::rename(folder_ / "set/pruefen", folder_ / "set/test");
  EXPECT_EQ(read(), "cat:1 dog:2 | cat:3 dog:4");

  make({"cat/2019/a.png", "cat/2020/a.png", "dog/2019/a.png", "dog/2020/a.png"});
  EXPECT_EQ(read(), "cat:1 cat:2 dog:3 dog:4");
}

TEST_F(Layout, AWholeSetIsNotAClass) {
  make({"large/Training/a/1.png", "large/Training/b/1.png", "small/Training/a/1.png",
        "small/Training/b/1.png"});
  follow("--data '");
  EXPECT_EQ(read(), "a:1 b:2");
  make({"dataset/a/1.png", "dataset/b/1.png", "figures/plot.png"});
  follow("--data '");
  EXPECT_EQ(read(), "a:1 b:2");
}

TEST_F(Layout, PiecesAndFlatPartsAreNotClasses) {
  for (const auto& [first, second] : Files{{"fold1", "fold2"},
                                           {"images_part_1", "images_part_2"},
                                           {"00000", "01000"},
                                           {"train_images", "test_images"}}) {
    make({first + "/a.png", second + "/b.png"});
    follow("--labels folders");
    EXPECT_THAT(open().classes, testing::UnorderedElementsAre(first, second));
  }
}

TEST_F(Layout, StyleGansShardsGetTheirLabelsFromItsList) {
  const std::string list = R"({"labels": [["00000/img00000000.png", 10], ["00000/img00000001.png", 9],
                                          ["00001/img00000002.png", 10]]})";
  Files files{{"00000/img00000000.png", png(1)},
              {"00000/img00000001.png", png(2)},
              {"00001/img00000002.png", png(3)},
              {"dataset.json", list}};
  request_.source = write("a.zip", zipped(files));
  EXPECT_EQ(read(), "10:1 9:2 10:3");
  EXPECT_THAT(open().classes, testing::ElementsAre("9", "10"));
  files["dataset.json"] = R"({"labels": null})";
  write("a.zip", zipped(files));
  expect_refusal("pieces of one set");
  request_.needs_labels = false;
  EXPECT_EQ(read(), "0:1 0:2 0:3");
}

TEST_F(Layout, NoClassVanishesInSilence) {
  make({"cat/a.png", "dog/a.png"},
       {{"bird/a.gif", "GIF89a"}, {"fish/a.xyz", "?"}, {"hen/a.tif", fixture("grey/16-bit.tif")}});
  std::filesystem::create_directory(folder_ / "set/newt");
  expect_refusal("bird/' holds .gif files", "Convert images to PNG");
  follow("--skip-bad");
  const Dataset data = open();
  EXPECT_THAT(data.classes, testing::ElementsAre("cat", "dog", "hen"));
  EXPECT_THAT(data_notes(data), testing::AllOf(has_note("'bird', which"), has_note("'fish', which"),
                                               has_note("'newt', which")));

  write("set/bird/a.png", "");
  EXPECT_THAT(open().notes, has_note("nothing of the class 'bird'"));
  write("set/bird/a.png", png(9));
  request_.skip_bad = false;
  EXPECT_THAT(open().classes, testing::Contains("bird"));

  make({"test/cat/a.png", "test/dog/a.png"}, {{"train/cat/a.heic", "?"}});
  expect_refusal("train/' holds .heic files");
}

TEST_F(Layout, AnEarlyRunsDataIsReadAsItWas) {
  make({"fold1/a.png", "fold2/a.png"}, {{"fold3/a.tif", fixture("colour/rgb.tif")}});
  request_.early_reading = true;
  EXPECT_EQ(read(), "fold1:1 fold2:2");
}

TEST_F(Layout, NamesThatAreNotUtf8StayApart) {
  make({"\xea\xee\xf2/a.png", "\xef\xe5\xf1/a.png"});
  EXPECT_EQ(read(), R"(\xea\xee\xf2:1 \xef\xe5\xf1:2)");
}

TEST_F(Layout, OurOwnOutputIsNotData) {
  const std::string config = "# Repeat this run with: dpdemo --config config.toml\n";
  make({"cat/a.png", "dog/a.png", "drawn/seed-0000.png", "drawn/grid.png", "runs/one/samples/step-000002.png",
        "runs/one/samples.png", "samples/step-000001.png", "samples.png"},
       {{"runs/one/config.toml", config}, {"config.toml", config}, {"dog/config.toml", "size = 1"}});
  EXPECT_EQ(read(), "cat:1 dog:2");
  expect_refused([&] { open_dataset({folder_ / "set/runs"}); }, "only dpdemo's own output",
                 "the very folder");
  request_.needs_labels = false;
  EXPECT_EQ(read(), "0:1 0:2");
  EXPECT_THAT(data_notes(open()),
              testing::AllOf(has_note("5 files of dpdemo's own runs"), has_note("delete grid.png")));

  EXPECT_EQ(open_dataset({.source = folder_ / "set/drawn", .needs_labels = false}).train->size(), 1);
  std::filesystem::remove(folder_ / "set/drawn/grid.png");
  EXPECT_EQ(read(), "0:1 0:2 0:3");
}

TEST_F(Layout, CountsAndSamplesFollowTheClasses) {
  make({"train/a/1.png", "train/a/2.png", "train/a/3.png", "train/a/4.png", "train/b/1.png", "val/b/1.png"});
  const Dataset data = open();
  EXPECT_THAT(count_classes(data),
              testing::ElementsAre(testing::FieldsAre("a", 4, 0), testing::FieldsAre("b", 1, 1)));
  EXPECT_THAT(sample_classes(data, 2, 5),
              testing::ElementsAre(testing::FieldsAre("a", std::vector{Pixels(16, 1), Pixels(16, 3)}),
                                   testing::FieldsAre("b", std::vector(1, Pixels(16, 5)))));
  EXPECT_EQ(sample_classes(data, 2, 1).size(), 1U);
}

TEST_F(Layout, TheFingerprintSurvivesAMoveAndNoticesAChange) {
  make({"a/1.png", "b/2.png", "b/3.png"});
  const std::string first = fingerprint(open());
  const Files same{{"x/a/1.png", png(1)}, {"x/b/2.png", png(2)}, {"x/b/3.png", png(3)}, {"notes.txt", "new"}};
  EXPECT_EQ(changes_since(first, open_dataset({write("a.zip", zipped(same))})), std::nullopt);
  const auto changes = [&](const std::vector<std::string>& images) {
    make(images);
    return changes_since(first, open());
  };
  EXPECT_EQ(changes({"a/1.png", "c/2.png", "c/3.png"}), "the classes");
  EXPECT_EQ(changes({"a/1.png", "a/2.png", "b/3.png"}), "the labels");
  EXPECT_EQ(changes({"b/2.png", "a/1.png", "b/3.png"}), "the content");
  EXPECT_EQ(changes({"a/1.png", "b/2.png"}), "the number of samples, the labels and the content");

  const std::string table =
      fingerprint(open_dataset({write("a.csv", "label,p1,p2,p3,p4\n0,1,2,3,4\n1,5,6,7,8\n")}));
  EXPECT_EQ(changes_since(table, open_dataset({write("a.csv", "label,p1,p2,p3,p4\n0,1,2,3,4\n1,5,6,7,9\n")})),
            "the content");
}

TEST_F(Layout, PartsAreFoundAmongOtherFolders) {
  const auto make_with = [&](const std::string& train, const std::string& test) {
    make({train + "/cat/1.png", train + "/dog/1.png", test + "/cat/1.png", test + "/dog/1.png",
          test + "/dog/2.png", "a/1.png", "b/1.png", "c/1.png", "d/1.png"});
  };
  make_with("seg_train", "seg_test");
  EXPECT_EQ(read(), "cat:1 dog:2 | cat:3 dog:4 dog:5");
  make_with("lernen", "pruefen");
  follow("--data '");
  EXPECT_EQ(read(), "cat:1 dog:2");
}

TEST_F(Layout, TheUsualNamesOfATestPartWin) {
  for (const auto& [rare, usual] : Files{{"dev", "test"}, {"eval", "val"}, {"holdout", "testing"}}) {
    make({"train/a/1.png", "train/b/1.png", rare + "/a/1.png", usual + "/a/1.png"});
    EXPECT_EQ(read(), "a:1 b:2 | a:4") << rare;
  }
}

TEST_F(Layout, APartOrACopyAmongTheClassesIsNoClass) {
  make({"cat/1.png", "dog/1.png", "test/cat/1.png", "test/dog/1.png"});
  EXPECT_EQ(read(), "cat:1 dog:2 | cat:3 dog:4");
  make({"daisy/1.png", "rose/1.png", "flowers/daisy/1.png", "flowers/rose/1.png"});
  follow("--data '");
  EXPECT_EQ(read(), "daisy:3 rose:4");
  for (const std::string part : {"test", "test_images", "validation"}) {
    make({"cat/1.png", "dog/1.png", part + "/1.png"});
    follow("--labels folders");
    EXPECT_THAT(open().classes, testing::ElementsAre("cat", "dog", part));
  }
  for (const auto& [first, second] : Files{{"control", "test"}, {"invalid", "valid"}, {"10000", "50000"}}) {
    make({first + "/1.png", second + "/1.png"});
    EXPECT_THAT(open().classes, testing::ElementsAre(first, second));
  }
  make({"00000/000000000.png", "00001/000010000.png"});
  expect_refusal("pieces of one set");
}

TEST_F(Layout, PicturesGeneratedIntoTheDatasOwnFolderAreNotData) {
  make({"photo.png", "seed-0000.png", "grid.png"});
  request_.needs_labels = false;
  EXPECT_EQ(read(), "0:1");
}

}  // namespace
}  // namespace dpdemo
