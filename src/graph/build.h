#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"

// What every layer is made with. Each function adds to a graph, and computes nothing.
namespace dpdemo {

struct Tensor {
  Graph* graph = nullptr;
  TensorId id = no_tensor;

  TensorType type() const { return graph->tensors[id]; }
  DType dtype() const { return type().dtype; }
  int64_t images() const { return type().shape[0]; }
  int64_t channels() const { return type().channels(); }
};

// A place in the tree of names that PyTorch gives to parameters: net["layer1"][0]["conv1"].
class Scope {
 public:
  Scope operator[](std::string_view child) const;
  Scope operator[](int child) const { return (*this)[std::to_string(child)]; }
  const std::string& name() const { return name_; }

 private:
  std::string name_;
};

// The nodes and variables that follow belong to this layer.
void open_layer(Graph& graph, const Scope& net);

Tensor add_variable(Graph& graph, Variable variable, TensorType type);
Variable& variable_of(Tensor value);

// An f32 parameter of `size` numbers, uniform within center +- spread at the start.
Tensor add_vector(Graph& graph, const Scope& name, int64_t size, float center = 0, float spread = 0);
// A parameter of the activations' type, normal at the start. Files hold [K,R,S,C] as [K,C,R,S].
Tensor add_normal_filter(Graph& graph, const Scope& name, TensorType type, float deviation);
// Numbers that start at 0, and that the update moves with `follow` instead of a gradient.
Tensor add_statistic(Graph& graph, const Scope& name, int64_t size, const Op& follow);

// Adds a node with one new result. `more` are its further outputs.
Tensor apply(Graph& graph, const Op& op, std::vector<TensorId> in, TensorType result,
             std::vector<TensorId> more = {});

}  // namespace dpdemo
