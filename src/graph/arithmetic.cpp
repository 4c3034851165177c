#include "graph/arithmetic.h"

#include "core/random.h"

namespace dpdemo {
namespace {

uint64_t next_salt(Graph& graph) { return random_bits(graph.workload.phase, graph.pen.draws++); }

}  // namespace

Tensor operator*(Tensor a, Tensor b) { return multiply_add(a, b, {}); }

Tensor operator*(Tensor a, float scale) {
  return scale == 1 ? a : apply(*a.graph, op::MultiplyAdd{scale}, {a.id, no_tensor, no_tensor}, a.type());
}

Tensor operator+(Tensor a, float offset) {
  return apply(*a.graph, op::MultiplyAdd{1, offset}, {a.id, no_tensor, no_tensor}, a.type());
}

Tensor operator-(Tensor a, Tensor b) {
  return apply(*a.graph, op::MultiplyAdd{-1}, {b.id, no_tensor, a.id}, a.type());
}

Tensor multiply_add(Tensor a, Tensor b, Tensor c) {
  return apply(*a.graph, op::MultiplyAdd{}, {a.id, b.id, c.id}, a.type());
}

Tensor repeated(Tensor x, TensorType type) {
  return apply(*x.graph, op::MultiplyAdd{}, {x.id, no_tensor, no_tensor}, std::move(type));
}

Tensor reshape(Tensor x, TensorType type) { return apply(*x.graph, op::Cast{}, {x.id}, std::move(type)); }

Tensor sum(Tensor x, Shape shape, float scale) {
  return apply(*x.graph, op::SumProducts{scale}, {x.id, no_tensor}, {DType::f32, std::move(shape)});
}

Tensor sum_of_squares(Tensor x, Shape shape, float scale) {
  return apply(*x.graph, op::SumProducts{scale}, {x.id, x.id}, {DType::f32, std::move(shape)});
}

Tensor map(Tensor x, const op::Formula& formula) {
  return apply(*x.graph, op::Map{formula}, {x.id}, x.type());
}

Tensor matmul(Tensor a, Tensor b, bool transpose_b) {
  Shape shape = transpose_b ? Shape{0, b.type().shape[0]} : b.type().shape;
  shape[0] = a.images();
  return apply(*a.graph, op::MatMul{.transpose_b = transpose_b}, {a.id, b.id}, {a.dtype(), shape});
}

Tensor convolve(Tensor x, Tensor filter, const op::Slide& slide) {
  const Shape w = filter.type().shape;
  return apply(*x.graph, op::Conv{slide}, {x.id, filter.id}, slide.over(x.type(), w[1], w[0]));
}

// A transposed convolution is the gradient of a convolution with respect to its input.
Tensor convolve_transposed(Tensor x, Tensor filter, const op::Slide& slide) {
  const Shape w = filter.type().shape;
  TensorType y = x.type();
  for (int axis : {1, 2}) y.shape[axis] = (y.shape[axis] - 1) * slide.stride - 2 * slide.padding + w[axis];
  y.shape[3] = w[3];
  return apply(*x.graph, op::ConvInputGrad{slide}, {x.id, filter.id}, y);
}

Tensor resample(Tensor x, const op::Resample& how, int growth) {
  TensorType y = x.type();
  for (int axis : {1, 2}) y.shape[axis] = y.shape[axis] * how.up / how.down + growth;
  return apply(*x.graph, how, {x.id}, y);
}

Tensor add_bias(Tensor x, Tensor bias) {
  return apply(*x.graph, op::BiasAct{}, {x.id, bias.id}, x.type(), {no_tensor});
}

Tensor leaky_relu(Tensor x, const op::Leak& leak) {
  return apply(*x.graph, op::BiasAct{true, leak}, {x.id, no_tensor}, x.type(), {no_tensor});
}

Tensor constant(Graph& graph, TensorType type, float value) {
  return apply(graph, op::MultiplyAdd{.offset = value}, {no_tensor, no_tensor, no_tensor}, std::move(type));
}

Tensor random_normal(Graph& graph, TensorType type) {
  return apply(graph, op::Random{next_salt(graph), true}, {graph.keys}, std::move(type));
}

Tensor random_uniform(Graph& graph, TensorType type) {
  return apply(graph, op::Random{next_salt(graph), false}, {graph.keys}, std::move(type));
}

Tensor augment(Tensor x, Tensor probability) {
  Graph& graph = *x.graph;
  const auto per_image = [&](int64_t numbers) { return TensorType{DType::f32, {x.images(), numbers}}; };
  const TensorId colors = graph.add_tensor(per_image(x.channels() * x.channels()));
  const TensorId offsets = graph.add_tensor(per_image(x.channels()));
  const op::DrawAugmentation draw{next_salt(graph), static_cast<int>(x.type().shape[1])};
  const Tensor geometry = apply(graph, draw, {graph.keys, probability.id}, per_image(6), {colors, offsets});
  return multiply_add(apply(graph, op::Warp{}, {x.id, geometry.id, colors}, x.type()), {}, {&graph, offsets});
}

}  // namespace dpdemo
