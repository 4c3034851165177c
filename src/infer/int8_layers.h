#pragma once

#include <vector>

#include "graph/graph.h"

namespace dpdemo {

// A convolution or a linear layer with all that one op::QuantizedConv can do after it. Nodes are given by
// index.
struct Int8Layer {
  int product = 0;
  std::vector<TensorId> biases;
  TensorId residual = no_tensor;
  bool relu = false;
  std::vector<int> followers;  // the nodes that those came from
  // Whether only other such layers read its result, so that it can stay in bytes, also through these
  // max-pools.
  bool in_bytes = false;
  std::vector<int> pools;

  // The new node goes here, where the residual is ready.
  int last_node() const { return followers.empty() ? product : followers.back(); }
};

// Of a folded fp32 classifier. Its last layer is left out: that is little work, and its errors reach the
// logits whole. So is whatever the operator cannot do, such as a grouped convolution.
std::vector<Int8Layer> find_int8_layers(const Graph& graph);

// The tensors that those layers read, in order and each once.
std::vector<TensorId> int8_inputs(const Graph& graph);

}  // namespace dpdemo
