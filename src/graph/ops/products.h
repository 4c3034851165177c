#pragma once

#include "graph/ops/traits.h"

// Convolutions and matrix products, which are nearly all of the arithmetic.
namespace dpdemo::op {

// A number for an image's height and one for its width. A single number stands for both.
struct Pair {
  constexpr Pair(int both = 0) : h(both), w(both) {}  // NOLINT(google-explicit-constructor)
  constexpr Pair(int down, int across) : h(down), w(across) {}

  int h;
  int w;

  // For axis 1 or 2 of [N,H,W,C].
  int along(int axis) const { return axis == 1 ? h : w; }
  bool is_square() const { return h == w; }
  bool operator==(const Pair&) const = default;
};

// How a filter or a pooling window moves over an image.
struct Slide {
  Pair stride = 1;
  Pair padding = 0;   // on both sides
  Pair dilation = 1;  // the distance between a filter's taps

  // The same in both directions, and with no gaps.
  bool is_plain() const { return stride.is_square() && padding.is_square() && dilation == 1; }
  // How many pixels a window of `size` taps spans.
  int64_t reach(int axis, int64_t size) const { return dilation.along(axis) * (size - 1) + 1; }
  // How often it fits along a side.
  int64_t places(int axis, int64_t side, int64_t size) const {
    return (side + 2 * int64_t{padding.along(axis)} - reach(axis, size)) / stride.along(axis) + 1;
  }
  // What such a window makes of images, with `channels` numbers for each place.
  TensorType over(const TensorType& images, Pair size, int64_t channels) const {
    const Shape& x = images.shape;
    return {images.dtype, {x[0], places(1, x[1], size.h), places(2, x[2], size.w), channels}};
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

// x T[N,H,W,C], w T[K,R,S,C/G] -> y T[N,P,Q,K]. A cross-correlation, as in PyTorch. The shapes tell the
// number of groups, G. Group g makes its K/G outputs from its own C/G channels. With G = C, it is depthwise.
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

// a T[B,M,K], b T[B,K,N] -> c T[B,M,N] = scale * a b for each of the B pairs, after the transposes, which
// swap the last two axes.
struct BatchedMatMul {
  static constexpr std::string_view name = "batched_matmul";
  static constexpr In a{0}, b{1};
  static constexpr Out c{0};
  static double flops(const Types& types) {
    return 2.0 * static_cast<double>(types[a].elements()) * static_cast<double>(types[c].channels());
  }
  static constexpr Traits traits{flops, not_in_place, gradient_needs(a, b), Rerun::with_segment};

  bool transpose_a = false;
  bool transpose_b = false;
  float scale = 1;
};

}  // namespace dpdemo::op
