#pragma once

#include <filesystem>

#include "report/document.h"

namespace dpdemo {

inline constexpr const char* report_file = "report.html";

// One file that needs no network and no script.
std::string to_html(const Document& document);

// Writes report.html into a folder that exists, and each figure as NAME.svg; where names repeat, as
// NAME-2.svg and so on. An earlier report goes, with its charts.
void write_report(const std::filesystem::path& folder, const Document& document);

}  // namespace dpdemo
