#pragma once

#include "graph/ops/traits.h"

// Convolutions and matrix products, which are nearly all of the arithmetic.
namespace dpdemo::op {

// How a filter or a pooling window moves over an image, the same in both directions.
struct Slide {
  int stride = 1;
  int padding = 0;

  // How often a window of `size` fits along a side.
  int64_t places(int64_t side, int64_t size) const { return (side + 2 * padding - size) / stride + 1; }
  // What such a window makes of images, with `channels` numbers for each place.
  TensorType over(const TensorType& images, int64_t size, int64_t channels) const {
    const Shape& x = images.shape;
    return {images.dtype, {x[0], places(x[1], size), places(x[2], size), channels}};
  }
};

enum class ConvPass { forward, input_grad, weight_grad };

// The three convolution operators relate the same three tensors, or their gradients. Each computes one from
// the other two. This says which operand stands for which tensor of the forward pass.
struct ConvRoles {
  ConvPass pass;
  Slot x, w, y;
};

template <class Operator>
concept Convolves = requires {
  Operator::roles;
};

// Each pixel of y takes every weight once.
inline double convolution_flops(const TensorType& w, const TensorType& y) {
  return 2.0 * static_cast<double>(y.rows()) * static_cast<double>(w.elements());
}

// x T[N,H,W,C], w T[K,R,S,C] -> y T[N,P,Q,K]. A cross-correlation, as in PyTorch.
struct Conv : Slide {
  static constexpr std::string_view name = "conv";
  static constexpr In x{0}, w{1};
  static constexpr Out y{0};
  static constexpr ConvRoles roles{ConvPass::forward, x, w, y};
  static double flops(const Types& types) { return convolution_flops(types[w], types[y]); }
  static constexpr Traits traits{flops, not_in_place, gradient_needs(x, w), Rerun::with_segment};
};

// dy, w -> dx
struct ConvInputGrad : Slide {
  static constexpr std::string_view name = "conv_input_grad";
  static constexpr In dy{0}, w{1};
  static constexpr Out dx{0};
  static constexpr ConvRoles roles{ConvPass::input_grad, dx, w, dy};
  static double flops(const Types& types) { return convolution_flops(types[w], types[dy]); }
  static constexpr Traits traits{flops, not_in_place, gradient_needs(dy, w), Rerun::with_segment};
};

// x, dy -> dw T. cuDNN cannot write an fp32 dw from 16-bit data, so a Cast or Accumulate follows.
struct ConvWeightGrad : Slide {
  static constexpr std::string_view name = "conv_weight_grad";
  static constexpr In x{0}, dy{1};
  static constexpr Out dw{0};
  static constexpr ConvRoles roles{ConvPass::weight_grad, x, dw, dy};
  static double flops(const Types& types) { return convolution_flops(types[dw], types[dy]); }
  static constexpr Traits traits{flops, not_in_place, no_gradient, Rerun::with_segment};
};

// Each element of c is a sum over one row of a, after its transpose.
inline double matmul_flops(const TensorType& a, const TensorType& c) {
  const int64_t depth = a.elements() / c.shape[0];
  return 2.0 * static_cast<double>(depth) * static_cast<double>(c.elements());
}

// a T, b T -> c T = a b, after the transposes. Each operand is a row-major matrix with shape[0] rows,
// so images need no flattening first.
struct MatMul {
  static constexpr std::string_view name = "matmul";
  static constexpr In a{0}, b{1};
  static constexpr Out c{0};
  static double flops(const Types& types) { return matmul_flops(types[a], types[c]); }
  static constexpr Traits traits{flops, not_in_place, gradient_needs(a, b), Rerun::with_segment};

  bool transpose_a = false;
  bool transpose_b = false;
};

}  // namespace dpdemo::op
