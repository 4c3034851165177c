#pragma once

#include <cstdint>
#include <string_view>

// The operators that GANs add, in the notation of graph/ops.h. The gradient of each is made of operators from
// this same set, so it can be differentiated again.
//
//   F  f32 or the activation type, chosen for each operand by itself.
namespace dpdemo::op {

// ---- Broadcasting arithmetic ----
// These two see every tensor as [N,P,C]: [N,H,W,C] has P = H W, [N,C] has P = 1, and [C] has N = P = 1. An
// operand of size 1 along an axis is repeated along it.

// a? F, b? F, c? F -> y F = scale * a * b + c + offset. Without b, that is scale * a + c + offset; without a
// and b, c + offset. In place over a or c, if it has y's type and shape.
struct MultiplyAdd {
  static constexpr std::string_view name = "multiply_add";
  float scale = 1;
  float offset = 0;
};

// a F, b? F -> y F = scale * the sum of a * b over the axes along which y has size 1. a has the full size.
struct SumProducts {
  static constexpr std::string_view name = "sum_products";
  float scale = 1;
};

// x F -> y, of x's type, = scale * function(x + shift). In place over x.
struct Map {
  static constexpr std::string_view name = "map";
  enum class Function {
    power,  // of a positive number
    tanh,
    softplus,  // log(1 + exp(x)), with no overflow
    sigmoid,
    step,  // 1 above 0, and 0 at or below it
  };
  Function function = Function::power;
  float exponent = 1;
  float scale = 1;
  float shift = 0;
};

// keys u64[N or more] -> y F[N,...]. Element i of sample n depends only on random_bits(keys[n], salt) and i.
struct Random {
  static constexpr std::string_view name = "random";
  uint64_t salt = 0;
  bool normal = true;  // otherwise uniform in [0, 1)
};

// ---- Filtered resampling ----

// x T[N,H,W,C] -> y T[N,P,Q,C]. Puts up - 1 zeros after each pixel, filters with f = [1,3,3,1] / 8 both ways,
// and keeps every down-th pixel. One of up and down is 1, and the other 1 or 2:
//   y[p,q] = gain * the sum of f[r] f[s] x[h,w] where h * up = p * down + r - padding, and w likewise.
// Its gradient is a Resample too, with up and down swapped and a padding of 3 - padding.
struct Resample {
  static constexpr std::string_view name = "resample";
  int up = 1;
  int down = 1;
  int padding = 0;  // from 0 to 3
  float gain = 1;
};

// ---- Adaptive discriminator augmentation (Karras et al., 2020) ----

// keys u64[N], probability f32[1] -> geometry f32[N,6], colors f32[N,C*C], offsets f32[N,C], for C of 1 or 3.
// Draws each sample's transforms as in the paper's appendix B: pixel blitting, geometry and colour. Each is
// applied with the given probability, so 0 gives exactly the identity and no offset.
struct DrawAugmentation {
  static constexpr std::string_view name = "draw_augmentation";
  uint64_t salt = 0;
  int side = 0;  // of the square images
};

// x T[N,H,W,C], geometry, colors -> y T[N,H,W,C], with C at most 4. With (u, v) an output pixel's column and
// row counted from the image's centre, y = the matrix colors[n] times x at (g0 u + g1 v + g2, g3 u + g4 v +
// g5), counted likewise. Sampling is bilinear, and x continues past its edges by reflection (... 1 0 | 0 1
// ...).
struct Warp {
  static constexpr std::string_view name = "warp";
};

// dy, geometry, colors -> dx. Warp's transpose, so each is the other's gradient.
struct WarpGrad {
  static constexpr std::string_view name = "warp_grad";
};

// measured f32[1], state -> probability! f32[1]: one step up if measured > target and one down if it is less,
// within 0 to 1. Does nothing when state.overflow is set.
struct AdaptProbability {
  static constexpr std::string_view name = "adapt_probability";
  float target = 0;
  float step = 0;
};

}  // namespace dpdemo::op
