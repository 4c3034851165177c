#include "models/layer_list.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "graph/arithmetic.h"

namespace dpdemo {
namespace {

using Kind = LayerSpec::Kind;

// "14x14 with 32 channels", "50 tokens with 32 channels", or "128 features".
std::string describe(Tensor x) {
  const Shape shape = x.type().shape;
  if (shape.size() == 2) return fmt::format("{} features", shape[1]);
  if (shape.size() == 3) return fmt::format("{} tokens with {} channels", shape[1], shape[2]);
  return fmt::format("{}x{} with {} channels", shape[1], shape[2], shape[3]);
}

// Of the height (0) or the width (1).
double total_shrink(const LayerSpec& layer, int side) {
  constexpr double beyond_any_image = 1 << 20;  // keeps the product from overflowing
  if (layer.kind == Kind::concat) return total_shrink(layer.body[0], side);
  double shrink = layer.shrink[side];
  for (const LayerSpec& inner : layer.body)
    shrink = std::clamp(shrink * total_shrink(inner, side), 1 / beyond_any_image, beyond_any_image);
  return shrink;
}

// Brings a block's input x to the shape of its result y, as torchvision's ResNets do.
Tensor shortcut(const LayerSpec& block, Tensor x, Tensor y) {
  const Scope net = block.scope["downsample"];
  const auto out = static_cast<int>(y.channels());
  const auto step = [&](int side) {
    return std::max(1, static_cast<int>(std::round(total_shrink(block, side))));
  };
  const op::Pair stride{step(0), step(1)};
  if (x.type() == y.type() && stride == 1) return x;

  const Tensor projected =
      y.type().shape.size() == 4
          ? batch_norm(net[1], conv(net[0], x, {.out = out, .size = 1, .stride = stride}))
          : linear(net[0], x, {.out = out, .bias = false});
  if (projected.type() != y.type()) {
    fail(Failure::input,
         "this residual block turns {} into {}, but its shortcut gives {}. A block may change the channels, "
         "and shrink images by strides alone, with odd windows and padding = size / 2.",
         describe(x), describe(y), describe(projected));
  }
  return projected;
}

Tensor join_channels(const std::vector<Tensor>& branches) {
  const auto all_but_channels = [](Tensor x) {
    Shape shape = x.type().shape;
    shape.pop_back();
    return shape;
  };
  for (const Tensor& branch : branches) {
    if (all_but_channels(branch) != all_but_channels(branches[0])) {
      fail(Failure::input, "a concat's branches may differ only in their channels, but they give {} and {}",
           describe(branches[0]), describe(branch));
    }
  }
  return concat(branches, static_cast<int>(branches[0].type().shape.size()) - 1);
}

// `inner` has the result of each layer in the body.
Tensor apply_layer(const LayerSpec& layer, Tensor x, const std::vector<Tensor>& inner, int classes) {
  if (layer.apply) return layer.apply(layer.scope, x, layer.out.value_or(classes));
  if (layer.kind == Kind::concat) return join_channels(inner);
  if (layer.kind == Kind::branch) return inner.empty() ? x : inner.back();
  const Tensor sum = inner.back() + shortcut(layer, x, inner.back());
  return layer.relu ? relu(sum) : sum;
}

void require_limits(const LayerSpec& layer, Tensor y) {
  if (std::ssize(y.graph->layers) > most_weighted_layers) {
    fail(Failure::input,
         "with its shortcuts and the parts of its layers, the network has more than {} conv, linear and "
         "layer_norm layers",
         most_weighted_layers);
  }
  const Shape shape = y.type().shape;
  const bool too_wide = layer.kind == Kind::concat && y.channels() > widest_layer;
  if (too_wide || (shape.size() == 4 && std::max(shape[1], shape[2]) > longest_side)) {
    fail(Failure::input, "this gives {}, past the limits of {} pixels a side and {} channels", describe(y),
         longest_side, widest_layer);
  }
}

// Each layer takes the result of the one before, unless they are branches, which all take x.
std::vector<Tensor> apply_layers(const std::vector<LayerSpec>& layers, Tensor x, int classes) {
  std::vector<Tensor> results;
  for (const LayerSpec& layer : layers) {
    const std::vector<Tensor> inner = apply_layers(layer.body, x, classes);  // with their own errors' places
    try {
      results.push_back(apply_layer(layer, x, inner, classes));
      require_limits(layer, results.back());
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", layer.place, error.what());
    }
    if (layer.kind != Kind::branch) x = results.back();
  }
  return results;
}

}  // namespace

Tensor apply_network(const std::vector<LayerSpec>& layers, Tensor x, int classes) {
  const Tensor logits = apply_layers(layers, x, classes).back();
  if (logits.type().shape.size() == 3) {
    fail(Failure::input,
         "{}: the last layer would score every token. Put a class_token or global_average_pool before it.",
         layers.back().place);
  }
  if (logits.channels() != classes) {
    fail(Failure::input,
         "{}: the last layer has {} outputs, but the data has {} classes. Remove 'out', and it follows the "
         "data.",
         layers.back().place, logits.channels(), classes);
  }
  return logits;
}

}  // namespace dpdemo
