#pragma once

#include <filesystem>
#include <vector>

#include "data/preprocessing.h"

namespace dpdemo {

// One image or recording as a network's input: bytes in H, W, C order. Several threads may call it at once.
// Fails with Failure::input, naming the file.
std::vector<uint8_t> read_sample_file(const std::filesystem::path& path, const Preprocessing& preprocessing);

}  // namespace dpdemo
