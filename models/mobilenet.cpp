// Sandler, Howard, Zhu, Zhmoginov and Chen, "MobileNetV2: Inverted Residuals and Linear Bottlenecks" (2018),
// table 2.
#include <array>

#include "graph/arithmetic.h"
#include "models/models.h"

namespace dpdemo {
namespace {

Tensor conv_norm_relu6(const Scope& net, Tensor x, const ConvOptions& options) {
  return relu6(batch_norm(net[1], conv(net[0], x, options)));
}

// Expands the channels, filters each by itself, and projects them down again with no activation.
Tensor inverted_residual(const Scope& net, Tensor x, int expansion, int out, int stride) {
  const int wide = expansion * static_cast<int>(x.channels());
  int index = 0;
  Tensor y = expansion == 1 ? x : conv_norm_relu6(net[index++], x, {.out = wide, .size = 1});
  y = conv_norm_relu6(net[index++], y, {.out = wide, .size = 3, .stride = stride, .groups = wide});
  y = batch_norm(net[index + 1], conv(net[index], y, {.out = out, .size = 1}));
  return stride == 1 && x.channels() == out ? y + x : y;
}

struct MobileStage {
  int expansion;
  int channels;
  int blocks;
  int stride;  // of its first block
};

constexpr std::array<MobileStage, 7> mobile_stages{{
    {1, 16, 1, 1},
    {6, 24, 2, 2},
    {6, 32, 3, 2},
    {6, 64, 4, 2},
    {6, 96, 3, 1},
    {6, 160, 3, 2},
    {6, 320, 1, 1},
}};

}  // namespace

Tensor mobilenet_v2(const Scope& net, Tensor x, int classes) {
  const Scope features = net["features"];
  int index = 0;
  x = conv_norm_relu6(features[index++], x, {.out = 32, .size = 3, .stride = 2});
  for (const MobileStage& stage : mobile_stages) {
    for (int i = 0; i < stage.blocks; ++i)
      x = inverted_residual(features[index++]["conv"], x, stage.expansion, stage.channels,
                            i == 0 ? stage.stride : 1);
  }
  x = conv_norm_relu6(features[index], x, {.out = 1280, .size = 1});
  x = dropout(average_pool(x, 1, 1), 0.2F);
  return linear(net["classifier"][1], x, {.out = classes, .init = Init::small});
}

}  // namespace dpdemo
