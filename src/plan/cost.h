#pragma once

#include <vector>

#include "graph/graph.h"
#include "plan/program.h"

namespace dpdemo {

// What an instruction asks of the hardware. The planner, the profile and the estimate all count with this.
struct Work {
  double flops = 0;  // see op::Flops
  // Of device memory, if each operand is read or written just once. For a transfer or a collective, the
  // size of its tensor.
  double bytes = 0;
};

Work work_of(const Instruction& instruction);

op::Types operand_types(const Graph& graph, const Node& node);

// Forward, or either gradient.
bool is_convolution(const Op& op);

struct PassTimes {
  double forward = 1;
  double backward = 2;
};

// What one layer asks of a device for one micro-batch.
struct LayerCost {
  int64_t parameters = 0;
  int64_t saved_bytes = 0;  // the activations that it leaves in memory for the backward pass
  double flops = 0;         // of convolutions and matrix products, forward and backward
  PassTimes time{0, 0};     // in no real unit: only good for comparing layers
  Shape output;             // without the batch
  Shape before_pooling;     // likewise, if the layer has pooling
};

std::vector<LayerCost> layer_costs(const Graph& graph);

}  // namespace dpdemo
