#pragma once

#include "backends/cpu/needs.h"
#include "runtime/device.h"

namespace dpdemo::cpu {

using Pass = op::ConvPass;

// One pass of a convolution, with its three tensors in the terms of the forward pass.
struct Convolution {
  op::Slide slide;
  Pass pass = Pass::forward;
  Array x;  // [N,H,W,C]
  Array w;  // [K,R,S,C/G]
  Array y;  // [N,P,Q,K]

  int64_t images() const { return x.shape[0]; }
  int64_t groups() const { return x.channels() / w.channels(); }
  bool is_plain() const { return is_plain_convolution(slide, x, w); }
};

// One pass of a convolution over a fixed number of images. Images stay NHWC, but the filter is "packed"
// in whatever order suits the code.
class ConvolutionPrimitive {
 public:
  virtual ~ConvolutionPrimitive() = default;

  virtual int64_t scratchpad_bytes() const = 0;
  virtual int64_t packed_filter_bytes() const = 0;

  // Copies the filter the way that the pass needs: into `packed` before it, or, for the weight gradient, out
  // of `packed` after it.
  virtual void reorder_filter(std::byte* plain, std::byte* packed) const = 0;
  virtual void run(std::byte* x, std::byte* packed, std::byte* y, std::byte* scratchpad) const = 0;
};

}  // namespace dpdemo::cpu
