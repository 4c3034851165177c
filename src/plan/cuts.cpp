#include "plan/cuts.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "graph/graph.h"

namespace dpdemo {

int stage_of(const Cuts& cuts, int layer) {
  return static_cast<int>(std::ranges::upper_bound(cuts, layer) - cuts.begin()) - 1;
}

Cuts named_cuts(const std::vector<std::string>& layers, const std::vector<std::string>& names) {
  Cuts cuts{0};
  for (const std::string& name : names) {
    const auto found =
        std::ranges::find_if(layers, [&](const std::string& layer) { return is_within(layer, name); });
    if (found == layers.end()) {
      fail(Failure::input, "--split: the network has no layer '{}'. `dpdemo plan` lists its layers.", name);
    }
    if (found - layers.begin() <= cuts.back()) {
      fail(Failure::input,
           "--split: '{}' would leave the stage before it empty. Name the layer that opens each stage after "
           "the "
           "first, in the network's order.",
           name);
    }
    cuts.push_back(static_cast<int>(found - layers.begin()));
  }
  cuts.push_back(static_cast<int>(layers.size()));
  return cuts;
}

Cuts balanced_cuts(int layers, int stages, const std::function<double(int, int, int)>& burden) {
  // best[k][n] is the best way to put the first n layers on k stages.
  struct Choice {
    double worst = INFINITY;
    int last_cut = 0;
  };
  std::vector best(stages + 1, std::vector<Choice>(layers + 1));
  best[0][0].worst = 0;
  for (int stage = 0; stage < stages; ++stage) {
    for (int end = stage + 1; end <= layers; ++end) {
      for (int first = stage; first < end; ++first) {
        const double worst = std::max(best[stage][first].worst, burden(stage, first, end));
        if (worst < best[stage + 1][end].worst) best[stage + 1][end] = {worst, first};
      }
    }
  }
  Cuts cuts(stages + 1, layers);
  for (int stage = stages; stage > 0; --stage) cuts[stage - 1] = best[stage][cuts[stage]].last_cut;
  return cuts;
}

}  // namespace dpdemo
