#pragma once

#include <string>

#include "core/units.h"

namespace dpdemo {

// "1 file", "1,200 files".
inline std::string counted(int64_t count, const std::string& noun) {
  return format_count(count) + ' ' + noun + (count == 1 ? "" : "s");
}

}  // namespace dpdemo
