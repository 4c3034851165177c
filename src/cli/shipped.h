#pragma once

#include <filesystem>
#include <optional>

namespace dpdemo {

// For a path such as configs/resnet50.toml or models/cnn.toml that is not in the current folder: the file of
// that name that came with dpdemo, if there is one. Advice can then name it wherever dpdemo runs.
std::optional<std::filesystem::path> shipped_file(const std::filesystem::path& path);

}  // namespace dpdemo
