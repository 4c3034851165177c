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

Tensor reshape(Tensor x, Shape shape) {
  return shape == x.type().shape ? x : reshape(x, TensorType{x.dtype(), std::move(shape)});
}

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

Tensor batched_matmul(Tensor a, Tensor b, const op::BatchedMatMul& how) {
  const Shape shape{a.type().shape[0], a.type().shape[how.transpose_a ? 2 : 1],
                    b.type().shape[how.transpose_b ? 1 : 2]};
  return apply(*a.graph, how, {a.id, b.id}, {a.dtype(), shape});
}

Tensor convolve(Tensor x, Tensor filter, const op::Slide& slide) {
  const Shape w = filter.type().shape;
  const op::Pair size{static_cast<int>(w[1]), static_cast<int>(w[2])};
  return apply(*x.graph, op::Conv{slide}, {x.id, filter.id}, slide.over(x.type(), size, w[0]));
}

// A transposed convolution is the gradient of a convolution with respect to its input.
Tensor convolve_transposed(Tensor x, Tensor filter, const op::Slide& slide, int64_t groups, op::Pair extra) {
  const Shape w = filter.type().shape;
  TensorType y = x.type();
  for (int axis : {1, 2}) {
    y.shape[axis] = (y.shape[axis] - 1) * slide.stride.along(axis) - 2 * int64_t{slide.padding.along(axis)} +
                    slide.reach(axis, w[axis]) + extra.along(axis);
  }
  y.shape[3] = w[3] * groups;
  return apply(*x.graph, op::ConvInputGrad{slide}, {x.id, filter.id}, y);
}

Tensor blend(Tensor x, const op::Mixing& rows, const op::Mixing& columns) {
  return apply(*x.graph, op::Blend{rows, columns}, {x.id},
               {x.dtype(), {x.images(), rows.outputs, columns.outputs, x.channels()}});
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

Tensor softmax(Tensor x) { return apply(*x.graph, op::Softmax{}, {x.id}, x.type()); }

Tensor normalize_rows(Tensor x, Tensor gamma, Tensor beta, float epsilon) {
  return apply(*x.graph, op::LayerNorm{epsilon}, {x.id, gamma.id, beta.id}, x.type(), {no_tensor});
}

Tensor normalize_groups(Tensor x, int64_t groups, Tensor gamma, Tensor beta, float epsilon) {
  const Shape by_channel{x.images(), 1, x.channels()};
  const Shape by_group{x.images(), groups, x.channels() / groups};
  const float share = static_cast<float>(x.images() * groups) / static_cast<float>(x.type().elements());
  // From each channel's sum to the mean of its group.
  const auto pooled = [&](Tensor sums) {
    const Tensor means = sum(reshape(sums, by_group), {x.images(), groups, 1}, share);
    return reshape(repeated(means, {DType::f32, by_group}), by_channel);
  };
  const Tensor centred = x - pooled(sum(x, by_channel));
  const Tensor variance = pooled(sum_of_squares(centred, by_channel));
  return multiply_add(centred, power(variance, -0.5F, epsilon) * gamma, beta);
}

Tensor gather(Tensor x, const op::Selection& selection, Shape shape) {
  return apply(*x.graph, op::Gather{selection}, {x.id}, {x.dtype(), std::move(shape)});
}

Tensor scatter(Tensor x, const op::Selection& selection, Shape shape) {
  return apply(*x.graph, op::Scatter{selection}, {x.id, no_tensor}, {x.dtype(), std::move(shape)});
}

Tensor slice(Tensor x, int axis, int64_t first, int64_t count) {
  Shape shape = x.type().shape;
  if (count == shape[axis]) return x;
  const op::Selection selection = op::slice_of(shape, axis, first, count);
  shape[axis] = count;
  return gather(x, selection, shape);
}

Tensor pad(Tensor x, int axis, int64_t before, int64_t after) {
  if (before + after == 0) return x;
  Shape shape = x.type().shape;
  shape[axis] += before + after;
  return scatter(x, op::slice_of(shape, axis, before, x.type().shape[axis]), shape);
}

Tensor concat(const std::vector<Tensor>& parts, int axis) {
  if (parts.size() == 1) return parts[0];
  TensorType whole = parts[0].type();
  whole.shape[axis] = 0;
  std::vector<TensorId> ids;
  for (const Tensor& part : parts) {
    ids.push_back(part.id);
    whole.shape[axis] += part.type().shape[axis];
  }
  return apply(*parts[0].graph, op::Concat{axis}, ids, whole);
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
