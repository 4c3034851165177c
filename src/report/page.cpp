#include "report/page.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <map>

#include "core/disk.h"
#include "core/error.h"
#include "core/text.h"
#include "report/charts/canvas.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;
using chart::escaped;

constexpr std::string_view figure_opening = "<figure id=\"";

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<style>
body { max-width: 1204px; margin: 24px auto; padding: 0 16px; font: 15px/1.45 Helvetica, Arial, sans-serif;
       color: #222; background: #fff; overflow-wrap: anywhere }
h1 { font-size: 26px; margin: 0 0 12px }
h2 { font-size: 19px; margin: 32px 0 12px; border-bottom: 1px solid #ccc }
p { max-width: 60em }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 20px; margin: 0 }
dt { color: #555 }
dd { margin: 0 }
.figures { display: flex; flex-wrap: wrap; gap: 20px; align-items: flex-start }
figure { margin: 0; max-width: 100%; break-inside: avoid }
svg, img { display: block; box-sizing: border-box; max-width: 100%; height: auto; border: 1px solid #ddd }
img { width: 590px; image-rendering: pixelated }
figcaption { width: 0; min-width: 100%; margin-top: 6px; font-size: 14px; color: #555 }
table { border-collapse: collapse; margin: 12px 0; overflow-wrap: break-word }
th, td { padding: 3px 20px 3px 0; border-bottom: 1px solid #e3e3e3; text-align: left; vertical-align: top }
pre { padding: 12px; background: #f6f7f8; font-size: 13px; overflow-x: auto }
footer { margin: 32px 0; font-size: 14px; color: #555 }
</style>
)";

constexpr std::string_view foot =
    "<footer>Made by dpdemo. <em>Measured</em>: on the hardware that ran it. <em>Planned</em>: exact "
    "arithmetic. "
    "<em>Estimated</em>: from a model of the hardware.</footer>\n</html>\n";

std::string base64(std::string_view bytes) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t first = 0; first < bytes.size(); first += 3) {
    const std::string_view group = bytes.substr(first, 3);
    uint32_t bits = 0;
    for (size_t index = 0; index < group.size(); ++index)
      bits |= uint32_t{static_cast<unsigned char>(group[index])} << (16 - 8 * index);
    for (size_t index = 0; index < 4; ++index)
      text += index <= group.size() ? digits[bits >> (18 - 6 * index) & 63] : '=';
  }
  return text;
}

std::string element(std::string_view tag, std::string_view text) {
  return text.empty() ? "" : fmt::format("<{0}>{1}</{0}>\n", tag, escaped(text));
}

std::string table_html(const std::vector<Row>& rows) {
  std::string html;
  for (const Row& row : rows) {
    const char* tag = html.empty() ? "th" : "td";
    html += "<tr>";
    for (const std::string& cell : row) html += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
    html += "</tr>\n";
  }
  return html.empty() ? "" : fmt::format("<table>\n{}</table>\n", html);
}

using Drawings = std::map<std::string, std::string>;  // SVG by name

std::string section_html(const Section& section, Drawings& drawings) {
  std::string html;
  for (const chart::Figure& figure : section.figures) {
    std::string name = figure.name;
    for (int copy = 2; drawings.contains(name); ++copy) name = fmt::format("{}-{}", figure.name, copy);
    drawings[name] = chart::to_svg(figure);
    html += fmt::format("{}{}\">\n{}{}</figure>\n", figure_opening, escaped(name), drawings[name],
                        element("figcaption", figure.caption));
  }
  for (const PageImage& image : section.images) {
    html += fmt::format("<figure><img alt=\"{}\" src=\"data:image/png;base64,{}\">\n{}</figure>\n",
                        escaped(image.caption), base64(image.png), element("figcaption", image.caption));
  }
  if (!html.empty()) html = fmt::format("<div class=\"figures\">\n{}</div>\n", html);
  for (const std::string& paragraph : section.paragraphs) html += element("p", paragraph);
  html += table_html(section.table) + element("pre", section.listing);
  return html.empty() ? "" : element("h2", section.heading) + html;
}

std::string page_html(const Page& page, Drawings& drawings) {
  std::string html = std::string(head) + element("title", page.title) + element("h1", page.title) + "<dl>\n";
  for (const Row& fact : page.facts)
    html += fmt::format("<dt>{}</dt><dd>{}</dd>\n", escaped(fact.at(0)), escaped(fact.at(1)));
  html += "</dl>\n";
  for (const Section& section : page.sections) html += section_html(section, drawings);
  return html + std::string(foot);
}

// The report lists its own charts, so no other file is touched.
void remove_charts(const fs::path& report) {
  if (!fs::is_regular_file(report)) return;
  const std::string html = read_whole_file(report);
  if (!html.ends_with(foot)) return;
  for (size_t at = 0; (at = html.find(figure_opening, at)) != std::string::npos;) {
    at += figure_opening.size();
    const fs::path name = html.substr(at, html.find('"', at) - at) + ".svg";
    std::error_code ignored;
    fs::remove(report.parent_path() / name.filename(), ignored);
  }
}

}  // namespace

std::string to_html(const Page& page) {
  Drawings drawings;
  return page_html(page, drawings);
}

void write_report(const fs::path& folder, const Page& page) {
  Drawings drawings;
  const std::string html = page_html(page, drawings);
  remove_charts(folder / report_file);
  write_text_file(folder / report_file, html);
  // These are copies, and not worth a wait for the disk each.
  for (const auto& [name, svg] : drawings) {
    const fs::path path = folder / (name + ".svg");
    if (!(std::ofstream(path, std::ios::binary) << svg << std::flush))
      fail(Failure::internal, "cannot write {}: {}", path.string(), std::strerror(errno));
  }
}

}  // namespace dpdemo
