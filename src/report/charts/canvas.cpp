#include "report/charts/canvas.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/text.h"

namespace dpdemo::chart {
namespace {

constexpr double line_height = 18;

// Only those that XML allows.
std::vector<std::string> letters_of(std::string_view text) {
  std::vector<std::string> letters;
  for (const char byte : escape_non_utf8(text)) {
    if ((byte & 0xc0) != 0x80) letters.emplace_back();
    std::string& letter = letters.back() += byte;
    const bool control = letter < " " && letter != "\n" && letter != "\t";
    if (control || letter == "\uFFFE" || letter == "\uFFFF") letter = "\uFFFD";
  }
  return letters;
}

double letter_width(std::string_view letter) {
  if (letter.size() > 2) return 12;
  if (letter.find_first_of(" .,:;-()/fijlrt") == 0) return 4.2;
  return letter.find_first_of("mw%&<>+=") == 0 || (letter[0] >= 'A' && letter[0] <= 'Z') ? 9 : 7;
}

std::string points_text(const std::vector<Point>& points) {
  std::string text;
  for (const Point& point : points) text += fmt::format("{:.1f},{:.1f} ", point.x, point.y);
  return text;
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const std::string& letter : letters_of(text)) {
    switch (letter[0]) {
      case '<': safe += "&lt;"; break;
      case '>': safe += "&gt;"; break;
      case '&': safe += "&amp;"; break;
      case '"': safe += "&quot;"; break;
      default: safe += letter;
    }
  }
  return safe;
}

double text_width(std::string_view text) {
  double width = 0;
  for (const std::string& letter : letters_of(text)) width += letter_width(letter);
  return width;
}

std::string shortened(std::string_view text, double width) {
  if (text_width(text) <= width) return std::string(text);
  const std::vector<std::string> letters = letters_of(text);
  std::string head;
  std::string tail;
  width -= text_width("…");
  for (size_t first = 0, last = letters.size() - 1; first < last; ++first, --last) {
    width -= letter_width(letters[first]) + letter_width(letters[last]);
    if (width < 0) break;
    head += letters[first];
    tail.insert(0, letters[last]);
  }
  return head + "…" + tail;
}

// The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
const char* palette(int colour) {
  constexpr std::array colours{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00",
                               "#f0e442", "#5d3a9b", "#8c613c", "#333333", "#99c945", "#a00040"};
  return colour < 0 ? "#888888" : colours.at(colour % colours.size());
}

Canvas::Canvas(const Figure& figure, double width, const std::vector<Key>& legend)
    : title_(fmt::format("{} ({})", figure.title, figure.basis)), width_(width), top_(56) {
  const double room = width - 2 * margin;
  text({margin, 20}, shortened(figure.title, room / 1.25), Anchor::start,
       R"( font-size="15" font-weight="bold")");
  text({margin, 39}, shortened(figure.basis, room), Anchor::start, R"( class="basis" fill="#555")");
  draw_legend(legend);
}

void Canvas::draw_legend(const std::vector<Key>& legend) {
  constexpr double sample = 24;
  double x = margin;
  for (const Key& key : legend) {
    const std::string name = shortened(key.name, width_ - 2 * margin - sample);
    if (x > margin && x + sample + text_width(name) > width_ - margin) {
      x = margin;
      top_ += line_height;
    }
    const double y = top_ + 4;
    const char* colour = palette(key.colour);
    if (key.style == Style::area) {
      box({x + 4, y - 6, x + 18, y + 6}, colour);
    } else if (key.style != Style::dots) {
      line({{x, y}, {x + 20, y}}, colour, 2, key.style == Style::dashed);
    }
    if (key.style == Style::dots || key.style == Style::marked) dot({x + 10, y}, colour);
    text({x + sample, y}, name);
    x += sample + text_width(name) + 12;
  }
  top_ += legend.empty() ? 4 : line_height + 8;
}

void Canvas::text(Point at, std::string_view words, Anchor anchor, std::string_view attributes) {
  constexpr std::array anchors{"", R"( text-anchor="middle")", R"( text-anchor="end")"};
  body_ += fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\"{}{}>{}</text>\n", at.x, at.y + 4,
                       anchors.at(static_cast<size_t>(anchor)), attributes, escaped(words));
}

void Canvas::axis_title(Point at, std::string_view words, bool upright) {
  const std::string turn = fmt::format(" transform=\"rotate(-90 {:.1f} {:.1f})\"", at.x, at.y);
  text(at, words, Anchor::middle, R"( class="axis")" + (upright ? turn : ""));
}

void Canvas::label(Point at, std::string_view words, Anchor anchor) {
  text(at, words, anchor, R"( stroke="#fff" stroke-width="3" stroke-linejoin="round" paint-order="stroke")");
}

void Canvas::upright_guide(Point top, double bottom, std::string_view name) {
  const bool room = top.x + 5 + text_width(name) < width_ - margin;
  line({top, {top.x, bottom}}, ink, 1.3, true);
  label({top.x + (room ? 5 : -5), top.y + 5}, name, room ? Anchor::start : Anchor::end);
}

void Canvas::line(const std::vector<Point>& points, const char* colour, double thickness, bool dashed) {
  body_ += fmt::format(
      "<polyline points=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"{}\" "
      "stroke-linejoin=\"round\"{}/>\n",
      points_text(points), colour, thickness, dashed ? R"( stroke-dasharray="6 4")" : "");
}

void Canvas::polygon(const std::vector<Point>& points, const char* colour) {
  body_ += fmt::format("<polygon points=\"{}\" fill=\"{}\"/>\n", points_text(points), colour);
}

void Canvas::box(const Box& box, const char* colour, std::string_view tip) {
  body_ += fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}")", box.left,
                       box.top, box.right - box.left, box.bottom - box.top, colour);
  body_ += tip.empty() ? "/>\n" : fmt::format("><title>{}</title></rect>\n", escaped(tip));
}

void Canvas::dot(Point at, const char* colour) {
  body_ += fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"3.5\" fill=\"{}\"/>\n", at.x, at.y, colour);
}

std::string Canvas::finish(double height) const {
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0:.0f}\" height=\"{1:.0f}\" "
      "viewBox=\"0 0 {0:.0f} {1:.0f}\" role=\"img\" aria-label=\"{2}\" "
      "font-family=\"Helvetica, Arial, sans-serif\" font-size=\"12\" fill=\"{3}\">\n"
      "<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{4}</svg>\n",
      width_, height, escaped(title_), ink, body_);
}

std::string to_svg(const Figure& figure) {
  return std::visit([&](const auto& chart) { return draw(figure, chart); }, figure.chart);
}

}  // namespace dpdemo::chart
