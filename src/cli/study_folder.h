#pragma once

#include <filesystem>
#include <string>

#include "cli/options.h"

namespace dpdemo {

// An empty folder for a study that holds runs of its own: the one that --out names, or a new one under runs/.
std::filesystem::path new_study_folder(const Options& options, const std::string& command);

}  // namespace dpdemo
