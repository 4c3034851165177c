#pragma once

#include "core/units.h"
#include "plan/backend_needs.h"

namespace dpdemo {

// This header needs none of NVIDIA's, so that a card can be planned for anywhere. A `workspace_bytes` above 0
// is the user's own choice.
inline BackendNeeds cuda_needs(Precision precision, int64_t workspace_bytes = 0) {
  if (workspace_bytes > 0) return {.workspace = [=](const Op&, const op::Types&) { return workspace_bytes; }};

  // This is enough for cuDNN's fast engines on the built-in networks. In fp32 cuDNN copies a whole image in
  // and out, and the filter. At 1024 pixels, StyleGAN2's image alone fills the usual workspace.
  const int64_t budget = 256 * MiB + (precision == Precision::fp32 ? MiB : 0);

  // Tensor cores take 16 bytes of channels at a time, so cuDNN first pads a copy of the 3-channel images. For
  // a large batch that outgrows the workspace. The first layer runs while the arena is nearly empty, so
  // lending it more seldom raises the peak.
  const auto loan = [budget](const Op& op, const op::Types& types) -> int64_t {
    const auto conv = as_convolution(op);
    if (!conv || std::holds_alternative<op::ConvInputGrad>(op)) return 0;
    const TensorType& x = types[conv->x];
    const int64_t padded_bytes = 16 * x.rows();
    return x.bytes() < padded_bytes && padded_bytes > budget / 2 ? padded_bytes + budget / 2 : 0;
  };
  return {.workspace = [budget](const Op&, const op::Types&) { return budget; }, .loan = loan};
}

}  // namespace dpdemo
