#include <gmock/gmock.h>

#include <cmath>

#include "report/charts/ruler.h"
#include "report/html.h"
#include "tests/support/program.h"

namespace dpdemo::chart {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

const Axis time_axis{"time", seconds};

std::string svg_of(decltype(Figure::chart) chart) {
  return to_svg({"name", "Title", "planned", std::move(chart)});
}

size_t count(const std::string& text, const std::string& part) {
  size_t found = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++found;
  return found;
}

TEST(Ruler, PlacesValuesFromZeroOrByTheirLogarithm) {
  Ruler linear({"speed", "images/s"}, {30, 93}, true);
  linear.place(0, 100);
  EXPECT_DOUBLE_EQ(linear(0), 0);
  EXPECT_DOUBLE_EQ(linear(93), 93);

  Ruler log({"speed", "images/s", true}, {0, -1, 2, 900, NAN}, true);
  log.place(0, 300);
  EXPECT_NEAR(log(10), 100, 1e-6);
  EXPECT_NEAR(log(100), 200, 1e-6);
  EXPECT_EQ(log.title(), "speed (images/s, log scale)");
}

TEST(Ruler, ChoosesAUnitThatSuitsItsValues) {
  EXPECT_EQ(Ruler({"memory", bytes}, {0x1p33}, true).title(), "memory (GiB)");
  EXPECT_EQ(Ruler({"memory", bytes}, {0x1p25}, true).with_unit(0x1.8p20), "1.5 MiB");
  EXPECT_EQ(Ruler(time_axis, {0.25}, true).title(), "time (ms)");
  EXPECT_EQ(Ruler(time_axis, {1e-7}, true).title(), "time (µs)");
  EXPECT_EQ(Ruler({"idle", share}, {0.3}, true).with_unit(0.25), "25%");
}

TEST(Charts, DrawAnyValuesWithFiniteCoordinates) {
  const std::vector<std::vector<double>> cases{
      {}, {0}, {5}, {5, 5}, {-3, -1}, {NAN, 1}, {INFINITY, 2}, {1e-30, 1e38}, {1e300, -1e300}};
  for (const std::vector<double>& values : cases) {
    for (const bool log : {false, true}) {
      const Axis axis{"size", "units", log};
      Series series{"series"};
      for (const double value : values) series.points.push_back({value, value});
      const std::string svg =
          svg_of(Plot{axis, axis, {series}}) + svg_of(Bars{axis, {}, {{"bar", values, "note"}}});
      EXPECT_THAT(svg, AllOf(Not(HasSubstr("nan")), Not(HasSubstr("inf")), Not(HasSubstr("width=\"-"))));
      EXPECT_LT(svg.size(), 10'000);
    }
  }
}

TEST(Charts, StackAreasAndTheirAxisCoversTheSum) {
  const Series area{"", {{0, 40}, {1, 40}}, Style::area};
  const Axis x{"batch", "images"};
  const Axis y{"size", "units"};
  EXPECT_THAT(svg_of(Plot{x, y, {area, area}}), HasSubstr(">80</text>"));
  EXPECT_THAT(svg_of(Plot{x, y, {area}}), Not(HasSubstr(">80</text>")));
}

TEST(Charts, ThinningKeepsTheMeansAndDropsWhatIsNotFinite) {
  std::vector<Point> points(100'000);
  for (size_t index = 0; index < points.size(); ++index) points[index] = {1.0 * index, 2.0 * index};
  points[7].y = NAN;
  const std::vector<Point> few = thinned(points, 500);
  ASSERT_EQ(few.size(), 500);
  for (const Point& point : few) EXPECT_DOUBLE_EQ(point.y, 2 * point.x);
  EXPECT_DOUBLE_EQ(few.back().x, 99'899.5);
  EXPECT_EQ(thinned({{1, 2}, {3, 4}}).size(), 2);
}

TEST(Charts, ALongTimelineStaysSmallAndKeepsItsGapsAndItsPeak) {
  Track track{"device", {{"compute"}}};
  for (int index = 0; index < 100'000; ++index) {
    track.lanes[0].spans.push_back({1.0 * index, index + 1.0, index % 2, std::to_string(index)});
    track.memory.push_back({1.0 * index, index == 5001 ? 0x1p32 : 0x1p20});
  }
  const std::string svg = svg_of(Timeline{{"forward", "backward"}, {track}});
  EXPECT_LT(svg.size(), 60'000);
  EXPECT_THAT(svg, HasSubstr(">4 GiB<"));
  track.memory[5001].y = 0x1p20;
  const std::string flat = svg_of(Timeline{{"forward", "backward"}, {track}});
  EXPECT_GT(count(svg, ","), count(flat, ","));  // the corners of the spike

  const auto blocks = [](double second_start) {
    const Lane lane{"compute", {{0, 1, 0, "a"}, {second_start, 3, 0, "a"}}};
    return count(svg_of(Timeline{{"forward"}, {{"device", {lane}}}}), "<title>a</title>");
  };
  EXPECT_EQ(blocks(1), 1);
  EXPECT_EQ(blocks(2), 2);
}

TEST(Text, StaysWellFormed) {
  EXPECT_EQ(escaped("<b>&\" été 猫"), "&lt;b&gt;&amp;&quot; été 猫");
  EXPECT_EQ(escaped("a\x01\xe9z\xed\xa0"), "a\uFFFD\\xe9z\\xed\\xa0");
  EXPECT_EQ(shortened("猫猫猫犬犬犬", 40), "猫…犬");
}

TEST(Page, TakesEveryStringAsText) {
  const std::string name = "<b>&\"";
  const Axis axis{name, name};
  Document document{name};
  document.heading(name);
  document.figure({"plot", name, name, Plot{axis, axis, {{name, {{1, 1}}}}, {{name, 1}}, {{name, 1}}}, name});
  document.figure({"bars", name, name, Bars{axis, {name}, {{name, {1}, name}}, {{name, 1}}}});
  document.figure({"timeline", name, name, Timeline{{name}, {{name, {{name, {{0, 1, 0, name}}}}}}}});
  document.add(PageImage{"Many hands", name});
  document.add(ClassSamples{name, {"Man"}});
  document.add(Document::Listing{name});
  document.note(name);
  document.facts({Row{name, name}});
  document.table({Row{name}, Row{name}}, "r");
  const std::string html = to_html(document);
  EXPECT_THAT(html, Not(HasSubstr("<b>")));
  EXPECT_GT(count(html, "&lt;b&gt;&amp;&quot;"), 30);
  EXPECT_THAT(html, HasSubstr("data:image/png;base64,TWFueSBoYW5kcw==\""));
  EXPECT_THAT(html, HasSubstr("data:image/png;base64,TWFu\""));
}

TEST(Page, ReplacesAnEarlierReportsChartsAndNoOtherFile) {
  const test::Scratch scratch;
  const auto has = [&](const char* name) { return std::filesystem::exists(scratch.path() / name); };
  const Figure figure{"speed", "Speed", "measured", Bars{time_axis, {}, {{"bar", {1}}}}};
  scratch.write("mine.svg", "");
  write_report(scratch.path(), {"Title", {{figure}, {figure}}});
  EXPECT_EQ(test::read_file(scratch.path() / "speed-2.svg"), to_svg(figure));

  write_report(scratch.path(), {"Title", {{figure}}});
  EXPECT_TRUE(has("speed.svg") && has("mine.svg"));
  EXPECT_FALSE(has("speed-2.svg"));
}

}  // namespace
}  // namespace dpdemo::chart
