#pragma once

#include <vector>

#include "graph/graph.h"
#include "plan/program.h"
#include "plan/schedule.h"

namespace dpdemo {

// What an instruction asks of the hardware. The planner, the profile and the estimate all count with this.
struct Work {
  // Two per multiply-add of a convolution or a matrix product, counted the direct way whatever the
  // algorithm. Other operators have none: they do too little per byte for it to matter.
  double flops = 0;
  // Of device memory, if each operand is read or written just once. For a transfer or a collective, the
  // size of its tensor.
  double bytes = 0;
};

Work work_of(const Instruction& instruction);

// Forward, or either gradient.
bool is_convolution(const Op& op);

// What one layer asks of a device for one micro-batch.
struct LayerCost {
  int64_t parameters = 0;
  int64_t saved_bytes = 0;  // the activations that it leaves in memory for the backward pass
  double flops = 0;         // of convolutions and matrix products, forward and backward
  StageTime time{0, 0};     // in no real unit: only good for comparing layers
  Shape output;             // without the batch
};

std::vector<LayerCost> layer_costs(const Graph& graph);

}  // namespace dpdemo
