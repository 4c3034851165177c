#pragma once

#include <optional>

#include "graph/build.h"

// The words that networks are written in. Shapes that do not go together fail with Failure::input.
namespace dpdemo {

// How weights start. All are drawn uniformly, with the variance of PyTorch's rule.
enum class Init {
  standard,  // nn.Conv2d's and nn.Linear's own
  he,        // variance 2 / fan-out, and no bias: torchvision's for convolutions
  small,     // standard deviation 0.01, and no bias: torchvision's for VGG's classifier
};

struct ConvOptions {
  int out = 0;
  int size = 3;
  int stride = 1;
  std::optional<int> padding;  // size / 2 unless given
  bool bias = false;
  Init init = Init::he;
};

struct LinearOptions {
  int out = 0;
  bool bias = true;
  Init init = Init::standard;
};

struct PoolOptions {
  int size = 2;
  int stride = 2;
  int padding = 0;
};

Tensor conv(const Scope& net, Tensor x, const ConvOptions& options);
// Takes images as they are. Files hold the weights as if the images had been flattened in C, H, W order.
Tensor linear(const Scope& net, Tensor x, const LinearOptions& options);
Tensor batch_norm(const Scope& net, Tensor x);
Tensor relu(Tensor x);
Tensor dropout(Tensor x, float probability);
Tensor max_pool(Tensor x, const PoolOptions& options = {});
// Averages down (or repeats up) to the given size.
Tensor average_pool(Tensor x, int64_t height, int64_t width);
Tensor operator+(Tensor a, Tensor b);

Tensor decode_images(Tensor pixels, const op::DecodeImages& normalization, DType type);
Tensor cast(Tensor x, DType type);
// This slice's part of the mean loss over the whole batch.
Tensor cross_entropy(Tensor logits, Tensor labels);

}  // namespace dpdemo
