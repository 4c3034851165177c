#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graph/layers.h"

// A network as data: what a network file says, once its repeats are written out and its layers named.
namespace dpdemo {

inline constexpr int most_weighted_layers = 1000;  // convolutions, linear layers and layer norms
inline constexpr int widest_layer = 1 << 18;
inline constexpr int longest_side = 1 << 16;

struct LayerSpec {
  enum class Kind { conv, linear, other, residual, concat, branch };

  Kind kind = Kind::other;
  std::string place;  // "net.toml:12", for errors that show only once the input's shape is known
  Scope scope;

  // Of a conv or linear layer. Only the last layer may lack it, and then has one output per class.
  std::optional<int> out;
  // Adds the layer to a graph. Those with a body have none.
  std::function<Tensor(const Scope& net, Tensor x, int out)> apply;
  // By what factor it shrinks the height and the width, which a shortcut around it must match.
  std::array<double, 2> shrink{1, 1};

  std::vector<LayerSpec> body;  // the layers of a residual block or a branch, or the branches of a concat
  bool relu = true;             // after a residual block's sum
};

// Maps images [N,H,W,C] to logits [N,classes]. The last layer must be a linear one.
// Fails with Failure::input, naming the place of the layer that does not fit.
Tensor apply_network(const std::vector<LayerSpec>& layers, Tensor x, int classes);

}  // namespace dpdemo
