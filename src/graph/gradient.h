#pragma once

#include "graph/build.h"

namespace dpdemo {

// Appends nodes that compute the gradient of sum(result * seed) with respect to each of `inputs`, and returns
// those gradients: no_tensor for an input that the result does not depend on. They are ordinary nodes, so a
// loss that is made from them can be differentiated in its turn.
std::vector<Tensor> gradients(Tensor result, Tensor seed, const std::vector<Tensor>& inputs);

// Appends the backward pass: the gradient of graph.result, times graph.loss_scale, for each of one learner's
// parameters, as its `change`. All other learners' variables are left with no change.
void differentiate(Graph& graph, int learner = 0);

}  // namespace dpdemo
