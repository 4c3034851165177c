#include "tests/data/layouts.h"

// Tables of labels beside image files.
namespace dpdemo {
namespace {

class LabelTables : public Layout {
 protected:
  void give(const std::string& table) {
    make({"images/01.png", "images/02.png", "images/03.png", "images/04.png"});
    request_.labels = write("labels.csv", table);
  }
};

TEST_F(LabelTables, AreReadHoweverTheyWereSaved) {
  for (const char* table : {
           "file,label\n01.png,cat\n02.png,dog\n03.png,dog\n04.png,cat\n",
           "04.png,cat\n03.png,dog\n02.png,dog\n01.png,cat",
           ("\xef\xbb\xbfsep=;\r\nMy pets;;\r\n\r\nArt;Datei;\r\n\"cat\";01;\r\ndog "
            ";02;\r\n;;\r\ndog;03;\r\ncat;04;\r\n"),
           "id\tpet\n1\tcat\n2\tdog\n3\tdog\n4\tcat\nTotal\t4\n",
           "# by Ann\nimages/01.png cat\n./images/02.png  dog\n03.PNG dog\n04.jpg cat\n",
           ("path,Class Name\nC:\\me\\pics\\01.png,cat\n/home/me/02.png,dog\n"
            "03.png,dog\n04.png,cat\n04.png,cat\n"),
           ",id,pet\n0,4,cat\n1,2,dog\n2,3,dog\n3,1,cat\n",
           "\"id\",\"pet\"\n\"1\",4,\"cat\"\n\"2\",2,\"dog\"\n\"3\",3,\"dog\"\n\"4\",1,\"cat\"\n",
           "0,1\n01.png,cat\n02.png,dog\n03.png,dog\n04.png,cat\n",
           "width,target,file,category\n9,0,01.png,cat\n8,1,02.png,dog\n9,1,03.png,dog\n9,0,04.png,cat\n",
           "image,cat,dog\n01,1.0,0.0\n02,0.0,1.0\n03,0.0,1.0\n04,1.0,0.0\n",
       }) {
    SCOPED_TRACE(table);
    give(table);
    EXPECT_EQ(read(), "cat:1 dog:2 dog:3 cat:4");
  }
}

TEST_F(LabelTables, NumbersAreClassesInTheOrderOfTheirValues) {
  give("id,label\n1,10.0\n2.0,2.000000e+00\n3,nan\n4,-1\n");
  EXPECT_THAT(open().classes, testing::ElementsAre("-1", "2", "10"));
  EXPECT_EQ(read(), "10:1 2:2 -1:4");
  EXPECT_THAT(data_notes(open()), has_note("1 row whose label is empty"));
}

TEST_F(LabelTables, NamesThatAreNotUtf8StayApart) {
  give("01.png,\xea\n02.png,\xef\n");
  EXPECT_EQ(read(), R"(\xea:1 \xef:2)");
  EXPECT_THAT(data_notes(open()), has_note("2 files with no label"));
}

TEST_F(LabelTables, AnAccentMayBeWrittenInEitherWay) {
  make({"e\u0301te\u0301.png", "b.png", "c.png"});
  request_.labels = write("labels.csv", "\u00e9t\u00e9,caf\u00e9\nb,cafe\u0301\nc,tea\n");
  EXPECT_EQ(read(), "caf\u00e9:2 tea:3 caf\u00e9:1");
}

TEST_F(LabelTables, ALabelThatOccursOnceIsPointedOut) {
  std::vector<std::string> images(15);
  std::string table;
  for (size_t i = 0; i < images.size(); ++i) {
    images[i] = std::to_string(i) + ".png";
    table += images[i] + (i == 0 ? ",dgo\n" : i < 8 ? ",dog\n" : ",cat\n");
  }
  make(images);
  request_.labels = write("labels.csv", table);
  EXPECT_THAT(open().notes, has_note("only one sample, such as 'dgo'"));
}

TEST_F(LabelTables, AColumnMayGiveTheParts) {
  give("file,set,pet\n01,train,cat\n02,train,dog\n03,valid,dog\n04,test,cat\n");
  EXPECT_EQ(read(), "cat:1 dog:2 | dog:3");
}

TEST_F(LabelTables, WhatIsNotPlainIsRefusedWithAdviceThatWorks) {
  const std::string rows = "01,cat,red\n02,dog,red\n03,dog,blue\n04,cat,blue\n";
  for (const auto& [header, advice] :
       Files{{"", "Add a first row"},
             {"id,pet,colour\n", "Name that one 'label'"},
             {"id,species,class\n", "Rename the one that you mean to 'label'"}}) {
    give(header + rows);
    expect_refusal("labels.csv", advice);
  }
  give("id,label,class\n" + rows);
  EXPECT_EQ(read(), "cat:1 dog:2 dog:3 cat:4");

  give("01.png,cat\n02.png,dog\n01.png,dog\n");
  expect_refusal("line 3", "'cat' on line 1");
  give("id,cat,dog\n01,1,0\n02,1,1\n");
  expect_refusal("line 3", "both 'cat' and 'dog'");
  give("a.png,cat\nb.png,dog\n");
  expect_refusal("names none of the files", "images/01.png,cat");
  give("01.png,cat\n02.png,cat\n");
  expect_refusal("only 'cat'");
  give(zipped({{"xl/workbook.xml", ""}}));
  expect_refusal("workbook", "CSV UTF-8");
  request_.source = "shapes";
  expect_refusal("has labels of its own");

  make({"a/1.png", "b/1.png"});
  request_.labels = write("labels.csv", "1.png,cat\n1.png,dog\n");
  expect_refusal("could be 'a/1.png' or 'b/1.png'", "Write its folder");
  write("labels.csv", "a/1.png,cat\nb/1.png,dog\n");
  EXPECT_EQ(read(), "cat:1 dog:2");
}

TEST_F(LabelTables, ARowForAMissingFileStopsTheRunUnlessSkipped) {
  for (const std::string header : {"", "file,label\n"}) {
    give(header + "09.png,bird\n01.png,cat\n02.png,dog\n08.png,dog\n");
    expect_refusal("'09.png' is not among");
    follow("--skip-bad");
    EXPECT_EQ(read(), "cat:1 dog:2");
    EXPECT_THAT(data_notes(open()),
                testing::AllOf(has_note("class 'bird'"), has_note("1 row whose file is missing")));
  }
}

TEST_F(LabelTables, OneBesideTheFilesIsNeverIgnored) {
  const std::string table = "file,label\na.png,cat\nb.png,dog\nc.png,cat\n";
  for (const std::string place : {"", "images/"}) {
    make({place + "a.png", place + "b.png", place + "c.png"}, {{"truth.csv", table}});
    request_.source += '/' + place;
    follow("--labels '");
    EXPECT_EQ(read(), "cat:1 dog:2 cat:3");
  }
  request_ = {write("a.zip",
                    zipped({{"a.png", png(1)}, {"b.png", png(2)}, {"c.png", png(3)}, {"truth.csv", table}}))};
  follow("--labels '");
  EXPECT_EQ(read(), "cat:1 dog:2 cat:3");
  request_.labels = "truth.csv";
  follow("--labels '");
  EXPECT_EQ(read(), "cat:1 dog:2 cat:3");

  const std::vector<std::string> by_day{"monday/a.png", "monday/b.png", "tuesday/c.png"};
  make(by_day, {{"truth.csv", table}});
  follow("--labels '");
  EXPECT_EQ(read(), "cat:1 dog:2 cat:3");
  request_.labels = "";
  follow("--labels folders");
  EXPECT_EQ(read(), "monday:1 monday:2 tuesday:3");
  make(by_day, {{"credits.csv", "file,author\na.png,Ann\nb.png,Bo\nc.png,Ann\n"}});
  EXPECT_THAT(open().notes, has_note("names these files too"));
  make({"felis/a.png", "canis/b.png", "felis/c.png"}, {{"truth.csv", table}});
  EXPECT_EQ(read(), "canis:2 felis:1 felis:3");
}

TEST_F(LabelTables, ACompetitionsMadeUpLabelsAreNotUsed) {
  make({"train/1.png", "train/2.png", "test/1.png", "test/2.png"},
       {{"train.csv", "id,label\n1,0\n2,1\n"},
        {"test.csv", "id,age\n1,1\n2,0\n"},
        {"sample_submission.csv", "id,label\n1,1\n2,0\n"}});
  follow("--labels '");
  EXPECT_EQ(read(), "0:1 1:2");
  write("set/test.csv", "id,label\n1,1\n2,0\n");
  EXPECT_EQ(read(), "0:1 1:2 | 1:3 0:4");
}

TEST_F(LabelTables, AFileInNoPartDoesNotMixTheParts) {
  give("file,set,pet\n01,train,cat\n02,train,dog\n03,test,dog\n04,,cat\n");
  EXPECT_EQ(read(), "cat:1 dog:2 cat:4 | dog:3");
  make({"cat/train/a.png", "dog/train/a.png", "cat/test/a.png", "dog/test/a.png", "dog/b.png"});
  EXPECT_EQ(read(), "cat:1 dog:5 dog:2 | cat:3 dog:4");
  EXPECT_THAT(open().notes, has_note("1 file in no part"));
}

TEST_F(LabelTables, AWholePathTellsAnyNumberOfNamesakesApart) {
  std::vector<std::string> images;
  std::string table;
  for (int i = 10; i < 30; ++i) {
    images.push_back(fmt::format("s{}/img/1.png", i));
    table += fmt::format("/home/me/{},{}\n", images.back(), i == 10 || i == 29 ? "ill" : "well");
  }
  make(images);
  request_.labels = write("labels.csv", table);
  EXPECT_THAT(read(), testing::AllOf(testing::HasSubstr("ill:1 "), testing::HasSubstr("ill:20 ")));
}

TEST_F(LabelTables, ARowOfUnitsIsNotTheHeader) {
  give("file,label,size\n-,-,kB\n01.png,cat,7\n02.png,dog,7\n03.png,dog,8\n04.png,cat,9\n");
  EXPECT_EQ(read(), "cat:1 dog:2 dog:3 cat:4");
}

TEST_F(LabelTables, MeasurementsAreNoClasses) {
  give("file,target\n01,0.31\n02,2.5\n03,1.75\n04,4\n");
  expect_refusal("holds measurements", "a name or a whole number");
  give("file,target\n01,0.5\n02,1\n03,0.5\n04,NULL\n");
  EXPECT_EQ(read(), "0.5:1 1:2 0.5:3");
}

}  // namespace
}  // namespace dpdemo
