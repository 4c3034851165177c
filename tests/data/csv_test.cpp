#include "data/arrays/csv_rows.h"
#include "tests/data/array_files.h"

namespace dpdemo {
namespace {

using testing::ElementsAre;

std::string as_utf16(const std::string& ascii) {
  std::string bytes = "\xff\xfe";
  for (const char letter : ascii) bytes += {letter, 0};
  return bytes;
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
           plain_, gzipped(plain_), as_utf16(plain_), "2,0,51,102,255\r0,255,0,0,0",
           "\xef\xbb\xbfLabel;a;b;c;d\r\n\r\n2;0;51;102;255\r\n;;;;\r\n0;255;0;0;0\r\n\r\n",
           "sep=;\nMy digits;;;;\nlabel;a;b;c;d;\n2,0;0;0,2;0,4;1;\n0;1;0;0;0;\n",
           "\"a\", \"b,\", c, d, \"label\"\n\"0\", 51, 102.0, 2.55e2, \"2\"\n255, 0, 0, 0, 0\n",
           "\t1x1\t1x2\tdigit\t2x1\t2x2\n0\t0\t51\t2\t102\t255\n1\t255\t0\t0\t0\t0\n",
           "p10,p9,label,p11,p8,remark\n102,51,2,255,0,smudged\n0,0,0,0,255,\n",
           "id,p1,p2,p3,p4,kind\n7,0,51,102,255,2\n8,255,0,0,0,0\n"}) {
    SCOPED_TRACE(text);
    const Dataset data = open(text);
    ASSERT_EQ(data.shape, (ImageShape{2, 2, 1}));
    EXPECT_THAT(data.classes, ElementsAre("0", "2"));
    EXPECT_THAT(labels_of(*data.train), ElementsAre(1, 0));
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
  EXPECT_THAT(data_notes(data), has_note("with no labels, such as 'test.csv'"));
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
    EXPECT_THAT(data_notes(data), has_note("Left out 1 row that cannot be used"));
  }
}

TEST_F(Csv, RefusesOtherTables) {
  const Files causes{{"not a table of pixels", "file,label\na.jpg,cat\n"},
                     {"grey square", "label,a,b,c,d,e\n"},
                     {"no usable images", header_},
                     {"no labels", "a,b,c,d\n1,2,3,4\n"},
                     {"first column", "0,1,2,3,1\n0,3,2,1,2\n"},
                     {"CSV UTF-8", as_utf16(plain_).substr(2)},
                     {"Save it as UTF-8", as_utf16("a") + "\xdc\xdc"
                                                          "aa"}};
  for (const auto& cause : causes) expect_refused([&] { open(cause.second); }, "a.csv", cause.first);
}

TEST_F(Csv, CellsInQuotesMayHoldAnything) {
  CsvRows rows(open_input(write("a.csv", "Title\n\"a,\"\"b\"\"\" , \"c\r\n\r\nd\"\n5\" disk,\"\",x\n")), 2);
  ASSERT_TRUE(rows.next());
  EXPECT_THAT(rows.fields(), ElementsAre("a,\"b\"", "c\n\nd"));
  ASSERT_TRUE(rows.next());
  EXPECT_THAT(rows.fields(), ElementsAre("5\" disk", "", "x"));
  EXPECT_EQ(rows.line(), 5);
  EXPECT_FALSE(rows.next());
  expect_refused([&] { open(header_ + "\"cat,1,2,3,4\ndog,1,2,3,4\n", true); }, "line 2", "never closes");
  EXPECT_EQ(open(plain_ + "\"1\",\"2", /*skip_bad=*/true).train->size(), 2);
}

TEST_F(Csv, NumbersMakeAsManyClassesAsOccurInTheirOrder) {
  const std::string path = write("a.csv", header_ + "2020,1,2,3,4\n-1,1,2,3,4\n300.0,1,2,3,4\n300,1,2,3,4\n");
  EXPECT_THAT(open_dataset({path}).classes, ElementsAre("-1", "300", "2020"));
  EXPECT_THAT(open_dataset({.source = path, .early_reading = true}).classes,
              ElementsAre("-1", "2020", "300"));
}

TEST_F(Csv, NamesInAnotherEncodingStayApart) {
  const Dataset data =
      open(header_ + "\xea\xee\xf2,1,2,3,4\n\xef\xe5\xf1,1,2,3,4\ncaf\xe9,1,2,3,4\ncafé,1,2,3,4\n");
  EXPECT_THAT(data.classes, ElementsAre("café", R"(caf\xe9)", R"(\xea\xee\xf2)", R"(\xef\xe5\xf1)"));
  EXPECT_THAT(data.notes, has_note("CSV UTF-8"));
}

TEST_F(Csv, AnAccentIsTheSameInItsLetterAndAfterIt) {
  const Dataset data = open(header_ + "caf\u00e9,1,2,3,4\ncafe\u0301,4,3,2,1\ncafe,0,0,9,9\n");
  EXPECT_THAT(labels_of(*data.train), ElementsAre(1, 1, 0));
}

TEST_F(Csv, LeavesOutRowsThatSumUpTheOthers) {
  const std::string cats = "cat,200,0,10,255\ncat,100,1,30,255\n";
  const std::string dogs = "dog,0,250,20,0\ndog,4,150,40,1\n";
  const std::string all = cats + dogs;
  for (const std::string& rows :
       {all + "Total,304,401,100,511\n", "GRAND TOTAL:,304,401,100,511\n" + all,
        all + "Итого,304,401,100,511\n", all + "Summe,304,401,100,511\nMittel,76,100,25,128\n",
        all + "Max,200,250,40,255\nstd,9.5,1,2,3\n", all + "Total,=SUM(B2:B5)\n",
        all + ",Total,401,100,511\n",
        fmt::format("{}Subtotal,300,1,40,510\n{}Subtotal,4,400,60,1\nTotal,304,401,100,511\n", cats, dogs)}) {
    SCOPED_TRACE(rows);
    const Dataset data = open(header_ + rows);
    EXPECT_THAT(data.classes, ElementsAre("cat", "dog"));
    EXPECT_EQ(data.train->size(), 4);
    EXPECT_THAT(image(data, *data.train, 0), ElementsAre(200, 0, 10, 255));
    EXPECT_THAT(data_notes(data), has_note("summing up the others"));
    EXPECT_EQ(open_dataset({.source = folder_, .needs_labels = false}).train->size(), 4);
  }
  EXPECT_THAT(open("id," + header_ + "1,3,9,9,9,9\n2,4,8,8,8,8\nTotal,7,17,17,17,17\n").classes,
              ElementsAre("3", "4"));
}

TEST_F(Csv, AClassMayBeNamedLikeASummary) {
  EXPECT_THAT(open(header_ + "sum,1,2,3,4\nMax,9,0,0,9\nsum,4,3,2,1\nMax,0,9,9,0\n").classes,
              ElementsAre("Max", "sum"));
}

TEST_F(Csv, RefusesARowThatFitsNoOtherAndSkipsItWhenAsked) {
  std::string rows = header_;
  for (int i = 0; i < 12; ++i) rows += fmt::format("{},{},0,51,255\n", i % 3, i);
  const Files causes{{"line 14: its label is 'Mediana'", "Mediana,5,0,51,254"},
                     {"line 14' has values from 0 to 3060", "12,66,0,612,3060"},
                     {"line 14: the label '#N/A'", "#N/A,1,2,3,4"}};
  for (const auto& cause : causes) {
    expect_refused([&] { open(rows + cause.second); }, cause.first, "--skip-bad");
    const Dataset data = open(rows + cause.second, /*skip_bad=*/true);
    EXPECT_THAT(data.classes, ElementsAre("0", "1", "2"));
    EXPECT_THAT(image(data, *data.train, 0), ElementsAre(0, 0, 51, 255));
    EXPECT_THAT(data_notes(data), has_note("line 14"));
  }
}

TEST_F(Csv, TheFirstColumnIsNotTakenForTheLabelAgainstTheSigns) {
  std::string label_last;
  std::string numbered;
  for (int i = 0; i < 40; ++i) {
    label_last += fmt::format("{},0,51,255,{}\n", i / 2, i % 2);
    numbered += fmt::format("{},0,51,255,0\n", i);
  }
  expect_refused([&] { open(label_last); }, "in the last column", "name the right one 'label'");
  EXPECT_THAT(open("a,b,c,d,label\n" + label_last).classes, ElementsAre("0", "1"));
  expect_refused([&] { open(numbered); }, "a.csv", "another value on every row");
  EXPECT_THAT(open("1,2,3,4,dog\n5,6,7,8,cat\n").classes, ElementsAre("cat", "dog"));
}

TEST_F(Csv, ALoneNameAboveOrBelowTheClassesMayBeASummary) {
  std::string rows;
  for (int i = 0; i < 12; ++i) rows += fmt::format("{},{},0,51,255\n", i % 2 == 0 ? "cat" : "dog", i);
  const std::string lone = "Mediana,5,0,51,250\n";
  const std::vector<std::string> texts{header_ + lone + rows, header_ + rows + lone};
  for (const std::string& text : texts) {
    expect_refused([&] { open(text); }, "'Mediana' is on no other row", "--skip-bad");
    EXPECT_THAT(open(text, /*skip_bad=*/true).classes, ElementsAre("cat", "dog"));
  }
  EXPECT_THAT(open(header_ + rows + lone + rows).notes, has_note("only one sample, such as 'Mediana'"));
}

}  // namespace
}  // namespace dpdemo
