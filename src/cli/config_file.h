#pragma once

#include <filesystem>
#include <string>

#include "cli/options.h"

namespace dpdemo {

// A config file is TOML, with the flags' names as keys. Relative paths in it start from its own folder.
Options read_config(const std::filesystem::path& path);

// Whether a value of --model, --data, --labels or --schedule is one of the built-in names, and so not a path.
bool is_built_in(const std::string& flag, const std::string& value);

}  // namespace dpdemo
