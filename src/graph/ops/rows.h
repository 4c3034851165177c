#pragma once

#include "graph/ops/traits.h"

// The operators that normalise each row of a matrix by itself, as transformers do.
namespace dpdemo::op {

// x T[...,C], gamma f32[C], beta f32[C] -> y = xhat * gamma + beta,
//                                          moments? f32[rows,2]: each row's mean, and 1 / its deviation.
// xhat = (x - mean) / deviation, where deviation = sqrt(the row's biased variance + epsilon).
struct LayerNorm {
  static constexpr std::string_view name = "layer_norm";
  static constexpr In x{0}, gamma{1}, beta{2};
  static constexpr Out y{0}, moments{1};
  static constexpr Traits traits{no_flops, not_in_place, gradient_needs(x, gamma, moments),
                                 Rerun::with_segment};

  float epsilon = 1e-5F;
};

// dy, x, moments, gamma -> dx, dgamma f32[C] = the column sums of dy * xhat, dbeta f32[C] = those of dy.
// With g = dy * gamma, dx = (g - mean(g) - xhat * mean(g * xhat)) / deviation, with means over the row.
struct LayerNormGrad {
  static constexpr std::string_view name = "layer_norm_grad";
  static constexpr In dy{0}, x{1}, moments{2}, gamma{3};
  static constexpr Out dx{0}, dgamma{1}, dbeta{2};
  static constexpr Traits traits{no_flops, in_place(dx, dy), no_gradient, Rerun::with_segment};
};

// x T[...,C] -> y = exp(x) / the row's sum of that, with no overflow. Minus infinity gives 0.
struct Softmax {
  static constexpr std::string_view name = "softmax";
  static constexpr In x{0};
  static constexpr Out y{0};
  static constexpr Traits traits{no_flops, in_place(y, x), gradient_needs(y), Rerun::with_segment};
};

// dy, y -> dx = y * (dy - the row's sum of dy * y)
struct SoftmaxGrad {
  static constexpr std::string_view name = "softmax_grad";
  static constexpr In dy{0}, y{1};
  static constexpr Out dx{0};
  static constexpr Traits traits{no_flops, in_place(dx, dy), no_gradient, Rerun::with_segment};
};

}  // namespace dpdemo::op
