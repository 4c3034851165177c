#pragma once

#include <algorithm>
#include <vector>

namespace dpdemo {

// Divides a network into stages. Stage k has the layers from cuts[k] up to cuts[k + 1]. The first entry is 0,
// and the last is the number of layers.
using Cuts = std::vector<int>;

inline int stage_of(const Cuts& cuts, int layer) {
  return static_cast<int>(std::ranges::upper_bound(cuts, layer) - cuts.begin()) - 1;
}

}  // namespace dpdemo
