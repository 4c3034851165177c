#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <variant>

#include "graph/gan_ops.h"
#include "graph/int8_ops.h"

// Every operator that a back end must run. Each comment gives `inputs -> outputs` in order.
//
//   T       the activation type: f32, f16 or bf16. Arithmetic is fp32, rounded once when stored.
//   name?   optional. An absent operand keeps its place in the list.
//   name!   an output that is read too.
//   mask    u8[rows, ceil(C / 8)]: bit c % 8 of byte c / 8 is set where ReLU let channel c through,
//           which is where its input was not <= 0. Spare bits are 0. The backward pass reads this one
//           bit instead of the whole activation.
//
// A NaN in an input reaches the outputs that depend on it, also through ReLU and max-pooling.
// "In place" names an output that may share its bytes with an input.
namespace dpdemo::op {

// ---- Elements ----

// pixels u8[N,H,W,C] -> x T[N,H,W,C] = pixels * scale[c] + shift[c], with C at most 4.
struct DecodeImages {
  static constexpr std::string_view name = "decode_images";
  std::array<float, 4> scale{};
  std::array<float, 4> shift{};
};

// x -> y. Converts between f32 and a 16-bit type, or copies a tensor of any type. The shapes may
// differ, as long as they have as many elements.
struct Cast {
  static constexpr std::string_view name = "cast";
};

// a T, b T -> a + b. In place over a or b.
struct Add {
  static constexpr std::string_view name = "add";
};

// x T -> sum! f32 += x.
struct Accumulate {
  static constexpr std::string_view name = "accumulate";
};

// x T[N,...], keys u64[N] -> y. Element i of sample n is kept, and divided by 1 - probability, where
// random_uniform(random_bits(keys[n], salt), i) >= probability, and is 0 elsewhere. It is its own
// gradient. In place over x.
struct Dropout {
  static constexpr std::string_view name = "dropout";
  float probability = 0.5F;
  uint64_t salt = 0;  // tells layers apart
};

// A leaky ReLU: gain * x where x is not <= 0, and gain * slope * x elsewhere. By default, the plain one.
struct Leak {
  float slope = 0;
  float gain = 1;

  bool operator==(const Leak&) const = default;
};

// x T[...,C], bias? f32[C] -> y = relu(x + bias), mask?. In place over x.
struct BiasAct {
  static constexpr std::string_view name = "bias_act";
  bool relu = false;
  Leak leak;  // only with relu
};

// dy T[...,C], mask? -> dx? = dy * gain where the mask is set and dy * gain * slope elsewhere,
//                       dbias? f32[C] = the column sums of that.
// dx is present exactly when mask is. In place over dy.
struct BiasActGrad {
  static constexpr std::string_view name = "bias_act_grad";
  Leak leak;  // only with a mask
};

// ---- Convolutions and matrix products ----

// How a filter or a pooling window moves over an image, the same in both directions.
struct Slide {
  int stride = 1;
  int padding = 0;

  // How often a window of `size` fits along a side.
  int64_t places(int64_t side, int64_t size) const { return (side + 2 * padding - size) / stride + 1; }
};

// x T[N,H,W,C], w T[K,R,S,C] -> y T[N,P,Q,K]. A cross-correlation, as in PyTorch.
struct Conv : Slide {
  static constexpr std::string_view name = "conv";
};

// dy, w -> dx
struct ConvInputGrad : Slide {
  static constexpr std::string_view name = "conv_input_grad";
};

// x, dy -> dw T. cuDNN cannot write an fp32 dw from 16-bit data, so a Cast or Accumulate follows.
struct ConvWeightGrad : Slide {
  static constexpr std::string_view name = "conv_weight_grad";
};

// a T, b T -> c T = a b, after the transposes. Each operand is a row-major matrix with shape[0] rows,
// so images need no flattening first.
struct MatMul {
  static constexpr std::string_view name = "matmul";
  bool transpose_a = false;
  bool transpose_b = false;
};

// ---- Batch norm ----
// It is two operators each way, a sum and then a map, so that --sync-bn can put a collective between.

// x T[...,C] -> moments f32[2,C]: each channel's mean and biased variance,
//               running_share f32[2,C]: share * (mean, unbiased variance).
// Summed over the batch's slices, running_share is what the running statistics move towards. The
// variance stays accurate when the mean is far from 0. With one row, both variances are 0.
struct BatchMoments {
  static constexpr std::string_view name = "batch_moments";
  float share = 1;  // this slice's part of the step's images
};

// parts f32[ranks,2,C], counts f32[ranks] -> moments, running_share: BatchMoments' results for all
// ranks' rows together, from each rank's moments and its number of images.
struct MergeMoments {
  static constexpr std::string_view name = "merge_moments";
  float share = 1;
  int64_t rows = 0;  // over all ranks
};

// x T[...,C], moments, gamma f32[C], beta f32[C], residual? T -> y, mask?
// y = relu((x - mean) / sqrt(variance + epsilon) * gamma + beta + residual). In place over x.
struct BatchNorm {
  static constexpr std::string_view name = "batch_norm";
  float epsilon = 1e-5F;
  bool relu = false;
};

// dy, mask?, x, moments, more_dy? -> dgamma f32[C], dbeta f32[C], means f32[2,C] = (dbeta, dgamma) / rows,
// dz? With dz = dy where the mask is set and xhat the normalised x, dbeta = sum(dz), dgamma = sum(dz * xhat).
// more_dy is first added to dy, and rounded as Add would. It needs dz, which may be in place over dy.
struct BatchNormSums {
  static constexpr std::string_view name = "batch_norm_sums";
  float epsilon = 1e-5F;
  int64_t rows = 0;  // that the moments were taken over: more than x has under --sync-bn
};

// dy, mask?, x?, moments, gamma, means? -> dx
// dx = (dz - means[0] - xhat * means[1]) * gamma / sqrt(variance + epsilon).
// A frozen batch norm's moments do not depend on x. Then x and means are absent, and the means count as 0.
// In place over x.
struct BatchNormGrad {
  static constexpr std::string_view name = "batch_norm_grad";
  float epsilon = 1e-5F;
};

// ---- Pooling ----

// x T[N,H,W,C] -> y T[N,P,Q,C], choice? u8[N,P,Q,C] = r * size + s of the window's first maximum (or
// of its last NaN). Padding is never chosen. size is at most 16.
struct MaxPool : Slide {
  static constexpr std::string_view name = "max_pool";
  int size = 2;
};

// dy, choice -> dx
struct MaxPoolGrad : Slide {
  static constexpr std::string_view name = "max_pool_grad";
  int size = 2;
};

// x T[N,H,W,C] -> y T[N,P,Q,C]. PyTorch's adaptive pooling: output row p averages the input rows from
// floor(p H / P) up to but not including ceil((p + 1) H / P), and columns likewise. P may exceed H.
struct AveragePool {
  static constexpr std::string_view name = "average_pool";
};

// dy -> dx
struct AveragePoolGrad {
  static constexpr std::string_view name = "average_pool_grad";
};

// ---- Loss ----

// logits T[N,K], labels i32[N] -> loss f32[1] = weight * sum over n of -log softmax(logits[n])[labels[n]].
struct CrossEntropy {
  static constexpr std::string_view name = "cross_entropy";
  float weight = 1;  // 1 / the step's images, which is what weights uneven shards by their size
};

// logits, labels, dloss f32[1] -> dlogits T
struct CrossEntropyGrad {
  static constexpr std::string_view name = "cross_entropy_grad";
  float weight = 1;
};

// ---- The update ----
// `state` is a StepState. The operators that change lasting values do nothing when state.overflow is
// set. They run over flat buffers, so their number does not grow with the network.

// values f32[n] -> state!: sets overflow to 1 if a value is infinite or NaN.
struct CheckFinite {
  static constexpr std::string_view name = "check_finite";
};

// gradients f32[n], state -> weights! f32[n], velocity!? f32[n], working!? (the weights in 16 bits)
// torch.optim.SGD on gradients / state.loss_scale. There is no velocity when momentum is 0.
struct Sgd {
  static constexpr std::string_view name = "sgd";
  float momentum = 0;
  float weight_decay = 0;
};

// gradients, state -> weights!, first_moment!, second_moment!, working!?
// torch.optim.Adam on gradients / state.loss_scale, as its step number state.updates + 1.
struct Adam {
  static constexpr std::string_view name = "adam";
  double beta1 = 0.9;  // doubles, as 1 - beta would lose half its digits in fp32; either may be 0
  double beta2 = 0.999;
  float epsilon = 1e-8F;
  float weight_decay = 0;
};

// target f32[n] or T[n], state -> average! f32[n] += momentum * (target - average)
struct MoveAverage {
  static constexpr std::string_view name = "move_average";
  float momentum = 0.1F;
};

// -> state!. Clears overflow, and counts an update if there was none. A dynamic loss scale halves on
// overflow, down to 1, and doubles after growth_interval clean steps in a row, up to 2^24.
struct FinishStep {
  static constexpr std::string_view name = "finish_step";
  bool dynamic_scale = false;
  int growth_interval = 2000;
};

}  // namespace dpdemo::op

namespace dpdemo {

// Back ends visit this variant, so one that lacks an operator does not compile.
using Op =
    std::variant<op::DecodeImages, op::Cast, op::Add, op::Accumulate, op::Dropout, op::BiasAct,
                 op::BiasActGrad, op::Conv, op::ConvInputGrad, op::ConvWeightGrad, op::MatMul,
                 op::BatchMoments, op::MergeMoments, op::BatchNorm, op::BatchNormSums, op::BatchNormGrad,
                 op::MaxPool, op::MaxPoolGrad, op::AveragePool, op::AveragePoolGrad, op::CrossEntropy,
                 op::CrossEntropyGrad, op::CheckFinite, op::Sgd, op::Adam, op::MoveAverage, op::FinishStep,
                 op::MultiplyAdd, op::SumProducts, op::Map, op::Random, op::Resample, op::DrawAugmentation,
                 op::Warp, op::WarpGrad, op::AdaptProbability, op::Quantize, op::QuantizedConv>;

inline std::string_view name_of(const Op& op) {
  return std::visit([](const auto& which) { return which.name; }, op);
}

}  // namespace dpdemo
