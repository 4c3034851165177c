#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace dpdemo {

// Takes variables out of training, before the graph is differentiated. A name stands for every layer and
// variable that it begins, and "backbone" for all layers but the last. A frozen batch norm uses its running
// statistics, and leaves them as they are. Fails with Failure::input for a name that means nothing.
void freeze(Graph& graph, const std::vector<std::string>& names);

// The same for the parameters that got no gradient, such as an auxiliary head's. PyTorch's optimizers leave
// those alone too, and do not decay them. Fails with Failure::input if that leaves nothing to train.
void freeze_unreached(Graph& graph);

}  // namespace dpdemo
