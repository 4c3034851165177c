#pragma once

#include <cstdio>

#include "lab/config.h"
#include "report/oom.h"

namespace dpdemo {

enum class Proof {
  none,
  training,    // the planned ceiling trains, and one more image is refused
  allocation,  // the plan is set aside, and a GPU's driver says where memory ends
};

struct Ceilings {
  std::vector<Ceiling> rows;  // by variant
  std::string saved;          // lines that say where the report is
};

// The largest batch that fits, or the largest micro-batch where the configuration fixes one.
Ceilings find_ceilings(const std::vector<Variant>& variants, Proof proof, std::FILE* out);

}  // namespace dpdemo
