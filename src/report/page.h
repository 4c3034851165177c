#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "report/charts/chart.h"
#include "report/table.h"

// A report as one HTML file that needs no network and no script. All its strings are text, never markup.
namespace dpdemo {

struct PageImage {
  std::string png;  // the file's bytes
  std::string caption;
};

// The parts are shown in this order. A section with nothing but a heading is left out.
struct Section {
  std::string heading;
  std::vector<chart::Figure> figures;
  std::vector<PageImage> images;
  std::vector<std::string> paragraphs;
  std::vector<Row> table;  // the first row has the headings
  std::string listing;     // as it would stand in a terminal
};

struct Page {
  std::string title;
  std::vector<Row> facts;  // each a label and a value
  std::vector<Section> sections;
};

inline constexpr const char* report_file = "report.html";

std::string to_html(const Page& page);

// Writes report.html into a folder that exists, and each figure as NAME.svg; where names repeat, as
// NAME-2.svg and so on. An earlier report goes, with its charts.
void write_report(const std::filesystem::path& folder, const Page& page);

}  // namespace dpdemo
