#pragma once

#include <filesystem>
#include <string>

// Where a command other than `train` writes: the folder `out`, or if that is empty a new one under runs/.
namespace dpdemo {

// For a command that writes only a report, which may replace an earlier one.
std::filesystem::path report_folder(const std::string& out, const std::string& command);

// For a study that holds runs of its own. The folder must be empty.
std::filesystem::path new_study_folder(const std::string& out, const std::string& command);

}  // namespace dpdemo
