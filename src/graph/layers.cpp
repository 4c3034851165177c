#include "graph/layers.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "graph/arithmetic.h"

namespace dpdemo {
namespace {

// A uniform distribution within +-s has variance s^2 / 3.
float initial_spread(Init init, int64_t fan_in, int64_t fan_out) {
  if (init == Init::he) return std::sqrt(6.0F / static_cast<float>(fan_out));
  if (init == Init::small) return 0.01F * std::sqrt(3.0F);
  return 1 / std::sqrt(static_cast<float>(fan_in));
}

// Opens a new layer with its weights.
Tensor add_filter(Graph& graph, const Scope& net, TensorType type, Shape file_shape, float spread) {
  open_layer(graph, net);
  return add_variable(graph, {net["weight"].name(), Variable::Kind::filter, 0, spread, std::move(file_shape)},
                      std::move(type));
}

Tensor add_bias(const Scope& net, Tensor x, Init init, float filter_spread) {
  const float spread = init == Init::standard ? filter_spread : 0;
  return add_bias(x, add_vector(*x.graph, net["bias"], x.channels(), 0, spread));
}

Shape image_shape(Tensor x, std::string_view what) {
  Shape shape = x.type().shape;
  if (shape.size() != 4) fail(Failure::input, "{} needs images, and cannot follow a linear layer", what);
  return shape;
}

void require_room(Tensor x, int size, const op::Slide& slide, std::string_view what) {
  const Shape shape = image_shape(x, what);
  if (std::min(shape[1], shape[2]) + 2 * slide.padding.h < size) {
    fail(Failure::input,
         "{0} has a {1}x{1} window, but the images are down to {2}x{3} by then. Raise --resolution.", what,
         size, shape[1], shape[2]);
  }
}

}  // namespace

Tensor conv(const Scope& net, Tensor x, const ConvOptions& options) {
  const op::Slide slide{options.stride, options.padding.value_or(options.size / 2)};
  require_room(x, options.size, slide, net.name());
  const int64_t size = options.size;
  const int64_t in = x.channels();
  const float spread = initial_spread(options.init, in * size * size, options.out * size * size);
  const Tensor filter = add_filter(*x.graph, net, {x.dtype(), {options.out, size, size, in}},
                                   {options.out, in, size, size}, spread);
  const Tensor y = convolve(x, filter, slide);
  return options.bias ? add_bias(net, y, options.init, spread) : y;
}

Tensor linear(const Scope& net, Tensor x, const LinearOptions& options) {
  TensorType weights = x.type();  // one image's worth of weights for each output
  const int64_t in = weights.elements() / x.images();
  weights.shape[0] = options.out;
  const float spread = initial_spread(options.init, in, options.out);
  const Tensor filter = add_filter(*x.graph, net, weights, {options.out, in}, spread);
  const Tensor y = matmul(x, filter, /*transpose_b=*/true);
  return options.bias ? add_bias(net, y, options.init, spread) : y;
}

Tensor batch_norm(const Scope& net, Tensor x) {
  Graph& graph = *x.graph;
  const int64_t channels = x.channels();
  const TensorType pair{DType::f32, {2, channels}};
  const TensorId gamma = add_vector(graph, net["weight"], channels, 1).id;
  const TensorId beta = add_vector(graph, net["bias"], channels).id;
  TensorId moments = add_variable(graph, {net.name(), Variable::Kind::running, 0, 0, {channels}}, pair).id;
  if (graph.workload.training) {
    const auto share = static_cast<float>(graph.workload.images) / static_cast<float>(graph.workload.batch);
    const TensorId running_share = graph.variables.back().change = graph.add_tensor(pair);
    moments = apply(graph, op::BatchMoments{share}, {x.id}, pair, {running_share}).id;
  }
  return apply(graph, op::BatchNorm{}, {x.id, moments, gamma, beta, no_tensor}, x.type(), {no_tensor});
}

Tensor relu(Tensor x) { return leaky_relu(x, {}); }

Tensor dropout(Tensor x, float probability) {
  if (!x.graph->workload.training || probability == 0) return x;
  return apply(*x.graph, op::Dropout{probability, x.graph->nodes.size()}, {x.id, x.graph->keys}, x.type());
}

Tensor max_pool(Tensor x, const PoolOptions& options) {
  if (options.size > 16 || 2 * options.padding > options.size) {
    fail(Failure::input, "max-pooling takes a size of at most 16, and padding of at most half the size");
  }
  const op::Slide slide{options.stride, options.padding};
  require_room(x, options.size, slide, "max-pooling");
  return apply(*x.graph, op::MaxPool{slide, options.size}, {x.id},
               slide.over(x.type(), options.size, x.channels()), {no_tensor});
}

Tensor average_pool(Tensor x, int64_t height, int64_t width) {
  const Shape shape = image_shape(x, "average pooling");
  if (shape[1] == height && shape[2] == width) return x;
  return apply(*x.graph, op::AveragePool{}, {x.id}, {x.type().dtype, {shape[0], height, width, shape[3]}});
}

Tensor operator+(Tensor a, Tensor b) {
  if (a.type() != b.type()) {
    fail(Failure::input, "cannot add {} and {}: their shapes differ", to_string(a.type()),
         to_string(b.type()));
  }
  return apply(*a.graph, op::Add{}, {a.id, b.id}, a.type());
}

Tensor decode_images(Tensor pixels, const op::DecodeImages& normalization, DType type) {
  return apply(*pixels.graph, normalization, {pixels.id}, {type, pixels.type().shape});
}

Tensor cast(Tensor x, DType type) {
  return x.type().dtype == type ? x : apply(*x.graph, op::Cast{}, {x.id}, {type, x.type().shape});
}

Tensor cross_entropy(Tensor logits, Tensor labels) {
  const float weight = 1 / static_cast<float>(logits.graph->workload.batch);
  return apply(*logits.graph, op::CrossEntropy{weight}, {logits.id, labels.id}, {DType::f32, {1}});
}

}  // namespace dpdemo
