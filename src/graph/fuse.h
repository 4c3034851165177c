#pragma once

#include <functional>

#include "graph/graph.h"

namespace dpdemo {

// Folds additions and ReLUs into the batch norm or bias before them. These operators are limited by memory
// bandwidth, so each one folded saves a whole pass over the activations. Runs before differentiate().
void fuse(Graph& graph);

// Where a shortcut forks, its two gradients are added. This folds that into the batch norm that reads the
// sum, unless together(layer, layer) says that the two are on different devices: both would then have to
// cross.
void fuse_backward(Graph& graph, const std::function<bool(int, int)>& together);

}  // namespace dpdemo
