#pragma once

#include "graph/graph.h"

namespace dpdemo {

// Removes the nodes that neither the result, the gauge nor any variable's change depends on.
void prune(Graph& graph);

}  // namespace dpdemo
