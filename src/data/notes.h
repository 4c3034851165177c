#pragma once

#include <optional>
#include <string>

#include "data/dataset.h"

// Sentences about the data, for the user.
namespace dpdemo {

// "1 file", "1,200 files".
std::string counted(int64_t count, const std::string& noun);

// What to do, if a device spent enough of each step waiting for its samples that it is worth doing.
std::optional<std::string> slow_input_advice(const Dataset& data, double input_share, bool on_gpus);

}  // namespace dpdemo
