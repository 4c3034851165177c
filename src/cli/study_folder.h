#pragma once

#include <filesystem>
#include <string>

#include "cli/options.h"

// Where a command other than `train` writes: the folder that --out names, or a new one under runs/.
namespace dpdemo {

// For a command that writes only a report, which may replace an earlier one.
std::filesystem::path report_folder(const Options& options, const std::string& command);

// For a study that holds runs of its own. The folder must be empty.
std::filesystem::path new_study_folder(const Options& options, const std::string& command);

}  // namespace dpdemo
