#pragma once

#include "data/dataset.h"
#include "graph/build.h"

// How every recipe starts.
namespace dpdemo {

enum class Normalization { unit, imagenet };

// A graph with the tensors that come from outside it, and no nodes yet.
Graph with_inputs(const Workload& workload, const ImageShape& shape);

// The graph's pixels as numbers around 0.
Tensor input_images(Graph& graph, Normalization normalization, DType type);

}  // namespace dpdemo
