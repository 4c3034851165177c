#pragma once

#include "graph/build.h"

// Words with no weights of their own, for networks and losses that are written out as formulas. Operands are
// repeated along their axes of size 1, as graph/ops/elements.h describes. A result has the type of `a` or
// `x`.
namespace dpdemo {

Tensor operator*(Tensor a, Tensor b);
Tensor operator*(Tensor a, float scale);
Tensor operator+(Tensor a, float offset);
Tensor operator-(Tensor a, Tensor b);
Tensor multiply_add(Tensor a, Tensor b, Tensor c);  // a * b + c
Tensor repeated(Tensor x, TensorType type);
Tensor reshape(Tensor x, TensorType type);
// Costs nothing.
Tensor reshape(Tensor x, Shape shape);

// In f32, over the axes along which `shape` has size 1.
Tensor sum(Tensor x, Shape shape, float scale = 1);
Tensor sum_of_squares(Tensor x, Shape shape, float scale = 1);

// Functions of each element by itself.
Tensor map(Tensor x, const op::Formula& formula);
inline Tensor tanh(Tensor x) { return map(x, {op::Function::tanh}); }
inline Tensor softplus(Tensor x) { return map(x, {op::Function::softplus}); }
inline Tensor silu(Tensor x) { return map(x, {op::Function::silu}); }
inline Tensor sigmoid(Tensor x) { return map(x, {op::Function::sigmoid}); }
inline Tensor gelu(Tensor x) { return map(x, {op::Function::gelu}); }
inline Tensor hard_swish(Tensor x) { return map(x, {op::Function::hard_swish}); }
inline Tensor hard_sigmoid(Tensor x) {
  return map(x, {.function = op::Function::clamp, .scale = 1 / 6.0F, .shift = 3, .high = 6});
}
inline Tensor relu6(Tensor x) { return map(x, {.function = op::Function::clamp, .high = 6}); }
// Of x + epsilon.
inline Tensor power(Tensor x, float exponent, float epsilon) {
  return map(x, {.exponent = exponent, .shift = epsilon});
}
// 1 or 0.
inline Tensor above(Tensor x, float threshold) {
  return map(x, {.function = op::Function::step, .shift = -threshold});
}

Tensor matmul(Tensor a, Tensor b, bool transpose_b);
// Of [B,M,K] and [B,K,N], after the transposes.
Tensor batched_matmul(Tensor a, Tensor b, const op::BatchedMatMul& how = {});
// `filter` is [out,R,S,in / groups].
Tensor convolve(Tensor x, Tensor filter, const op::Slide& slide);
// `filter` is [in,R,S,out / groups]. `extra` is PyTorch's output_padding.
Tensor convolve_transposed(Tensor x, Tensor filter, const op::Slide& slide, int64_t groups = 1,
                           op::Pair extra = 0);
Tensor blend(Tensor x, const op::Mixing& rows, const op::Mixing& columns);
// `growth` is how many pixels larger the result is than the plain change of scale makes it.
Tensor resample(Tensor x, const op::Resample& how, int growth = 0);
Tensor add_bias(Tensor x, Tensor bias);
Tensor leaky_relu(Tensor x, const op::Leak& leak);

// These work along the last axis. gamma and beta are f32[C].
Tensor softmax(Tensor x);
Tensor normalize_rows(Tensor x, Tensor gamma, Tensor beta, float epsilon);
// Normalises each image's groups of channels, over all their pixels.
Tensor normalize_groups(Tensor x, int64_t groups, Tensor gamma, Tensor beta, float epsilon);

Tensor gather(Tensor x, const op::Selection& selection, Shape shape);
// Zeros, with x in the selected places.
Tensor scatter(Tensor x, const op::Selection& selection, Shape shape);
Tensor slice(Tensor x, int axis, int64_t first, int64_t count);
// With zeros.
Tensor pad(Tensor x, int axis, int64_t before, int64_t after);
Tensor concat(const std::vector<Tensor>& parts, int axis);

Tensor constant(Graph& graph, TensorType type, float value);
// Each call, and each phase of a step, draws other numbers from the samples' keys.
Tensor random_normal(Graph& graph, TensorType type);
Tensor random_uniform(Graph& graph, TensorType type);
// Gives each image its own random flips, shifts, warps and changes of colour, each with this probability.
Tensor augment(Tensor x, Tensor probability);

}  // namespace dpdemo
