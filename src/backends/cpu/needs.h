#pragma once

#include "core/units.h"
#include "plan/backend_needs.h"

namespace dpdemo {

// The CPU back end rearranges a filter, and widens 16-bit images one or more at a time. So its workspace does
// not depend on the batch. A `workspace_bytes` above 0 is the user's own choice.
inline BackendNeeds cpu_needs(int64_t workspace_bytes = 0) {
  const auto workspace = [workspace_bytes](const Op& op, const op::Types& types) {
    if (workspace_bytes > 0) return workspace_bytes;
    const auto per_image = [&](op::Slot slot) { return types[slot].elements() / types[slot].shape[0]; };
    int64_t floats = 0;
    if (std::holds_alternative<op::QuantizedConv>(op)) {
      floats = 2 * per_image(op::QuantizedConv::x);  // a linear one gathers six images' bytes
    } else if (const auto conv = as_convolution(op);
               conv && !std::holds_alternative<op::ConvWeightGrad>(op)) {
      floats = 3 * types[conv->w].elements() + per_image(conv->x) + per_image(conv->y);
    }
    return 16 * MiB + floats * size_of(DType::f32);
  };
  return {.workspace = workspace, .shares_host_memory = true};
}

}  // namespace dpdemo
