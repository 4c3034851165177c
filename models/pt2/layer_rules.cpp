// The rules for PyTorch's layers: convolutions, norms, pooling, resizing, dropout and attention.
#include <algorithm>
#include <cmath>

#include "graph/arithmetic.h"
#include "graph/layers.h"
#include "models/pt2/algebra.h"
#include "models/pt2/translator.h"

namespace dpdemo::pt2 {
namespace {

constexpr int64_t longest_side = 1 << 20;

// An argument [N,C,H,W] as our images. One of [N,C,L] is images of one row.
struct Pictures {
  Pictures(Translator& t, const Value& x) : value(x), one_row(x.rank() == 3) {
    require((x.rank() == 3 || x.rank() == 4) && x.batched, "its input is not a batch of images");
    require(t.result_shape().size() == x.axes.size(), shapes_differ);
    if (one_row) value = unsqueezed(x, 2);
    for (const int axis : {1, 2, 3}) require_one_image(value.axes[axis]);
    tensor = cast(dense(value, {0, 2, 3, 1}), t.type());
    const int64_t height = one_row ? 1 : t.result_shape()[2];
    require(std::max({height, t.result_shape().back(), side(1), side(2)}) <= longest_side,
            "its images are too large");
    wanted = {static_cast<int>(height), static_cast<int>(t.result_shape().back())};
  }

  int64_t side(int axis) const { return tensor.type().shape[axis]; }

  // An argument with a number for each side, or one for both. `neutral` is its default, and a row's height's.
  op::Pair pair(Translator& t, const std::string& argument, int neutral) const {
    const std::vector<int64_t> both = t.integers(argument);
    if (both.empty()) return neutral;
    require(both.size() <= 2 && std::ranges::min(both) >= neutral && std::ranges::max(both) <= 4096,
            "a size, stride or padding is out of range");
    return {one_row ? neutral : static_cast<int>(both[0]), static_cast<int>(both.back())};
  }

  Value result(Tensor y) const {
    const Shape shape = y.type().shape;
    Value given = laid_out(y, true, {value.axes[0], axis_of(shape[3]), axis_of(shape[1]), axis_of(shape[2])},
                           {0, 2, 3, 1});
    if (one_row) given.axes.erase(given.axes.begin() + 2);
    return given;
  }

  Value value;
  bool one_row;
  Tensor tensor;
  op::Pair wanted;  // the result's height and width
};

Tensor with_bias(Translator& t, Tensor y) {
  return t.has("bias") ? add_bias(y, t.vector("bias", y.channels(), 0)) : y;
}

void convolution(Translator& t) {
  Shape shape = t.shape_of("weight");
  require(shape.size() == t.shape_of("input").size() && shape.size() >= 3 && shape.size() <= 4,
          "its input is not a batch of images");
  if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
  require(std::max(shape[2], shape[3]) <= 4096, "its filter is too large");
  const Tensor filter = cast(dense(t.filter("weight", shape), {0, 2, 3, 1}), t.type());
  Pictures x(t, t.tensor("input"));
  op::Slide slide{x.pair(t, "stride", 1), x.pair(t, "padding", 0), x.pair(t, "dilation", 1)};
  const int64_t groups = t.integer("groups", 1);
  const bool transposed = t.call().name.starts_with("conv_transpose");
  require(
      groups >= 1 && shape[0] % groups == 0 &&
          (transposed ? x.side(3) == shape[0] : x.side(3) % groups == 0 && x.side(3) / groups == shape[1]),
      shapes_differ);

  if (transposed) {
    const op::Pair extra = x.pair(t, "output_padding", 0);
    require(extra.h < slide.stride.h && extra.w < slide.stride.w,
            "its output_padding is not below its stride");
    const Tensor y = convolve_transposed(x.tensor, filter, slide, groups, extra);
    require(std::min(y.type().shape[1], y.type().shape[2]) >= 1, "its padding leaves no pixel");
    return t.give(x.result(with_bias(t, y)));
  }
  if (t.text("padding", "") == "same") {
    // A filter of even size needs one more pixel after the image than before it.
    const op::Pair gap{static_cast<int>(slide.reach(1, shape[2]) - 1),
                       static_cast<int>(slide.reach(2, shape[3]) - 1)};
    slide.padding = {gap.h / 2, gap.w / 2};
    x.tensor = pad(pad(x.tensor, 1, 0, gap.h % 2), 2, 0, gap.w % 2);
  }
  for (const int axis : {1, 2}) {
    require(x.side(axis) + 2 * int64_t{slide.padding.along(axis)} >= slide.reach(axis, shape[axis + 1]),
            "its filter is larger than its images");
  }
  t.give(x.result(with_bias(t, convolve(x.tensor, filter, slide))));
}

void linear_layer(Translator& t) {
  Value x = t.tensor("input");
  const Shape shape = t.shape_of("weight");
  const int last = x.rank() - 1;
  require(last >= 0 && shape.size() == 2 && x.size(last) == shape[1], shapes_differ);
  require_one_image(x.axes[last]);
  Axes axes = x.axes;
  axes[last] = axis_of(shape[0]);
  const Order order = natural_order(x, {last});

  // PyTorch flattens images by channel, and ours lie by pixel. It is the weights that are kept in another
  // order.
  Tensor weights;
  if (const Axis inputs = x.axes[last]; inputs.size() == 2 && inputs[0].stride < inputs[1].stride) {
    weights = dense(t.filter("weight", {shape[0], inputs[0].size, inputs[1].size, 1}), {0, 2, 3, 1});
    x.axes[last] = {inputs[1], inputs[0]};
  } else {
    weights = dense(t.filter("weight", shape), {0, 1});
  }
  const Tensor inputs = cast(dense(x, order), t.type());
  const Tensor rows = reshape(inputs, {inputs.type().elements() / shape[1], shape[1]});
  const Tensor y = matmul(rows, cast(weights, t.type()), /*transpose_b=*/true);
  t.give(laid_out(with_bias(t, y), x.batched, axes, order));
}

// The running statistics move once for each use of a batch norm. One move by a mix of the uses' moments is
// the same.
Tensor batch_moments(Translator& t, Tensor x, const Translator::Running& running, double momentum) {
  Graph& graph = t.graph();
  const double together = 1 - std::pow(1 - momentum, running.uses);
  const double weight =
      running.uses == 1 || momentum == 0
          ? 1
          : momentum * std::pow(1 - momentum, running.uses - 1 - running.earlier) / together;
  const auto share = static_cast<float>(graph.workload.images) / static_cast<float>(graph.workload.batch);
  const TensorType pair{DType::f32, {2, x.channels()}};
  const Tensor change{&graph, graph.add_tensor(pair)};
  const Tensor moments =
      apply(graph, op::BatchMoments{share * static_cast<float>(weight)}, {x.id}, pair, {change.id});
  Variable& variable = graph.variables[running.variable];
  variable.change = (variable.change == no_tensor ? change : Tensor{&graph, variable.change} + change).id;
  variable.follow = op::MoveAverage{static_cast<float>(together)};
  return moments;
}

void batch_norm_layer(Translator& t) {
  t.open_layer_at_fork("input");
  const Value x = t.tensor("input");
  require(x.batched && x.rank() >= 2, "its input is not a batch");
  require_one_image(x.axes[1]);
  const Order order = natural_order(x, {1});
  const Tensor tensor = cast(dense(x, order), t.type());
  const Tensor gamma = t.vector("weight", x.size(1), 1);
  const Tensor beta = t.vector("bias", x.size(1), 0);
  const Translator::Running running = t.running_statistics(x.size(1));
  const double momentum = t.number("momentum");
  require(momentum >= 0 && momentum <= 1, "its momentum is not between 0 and 1");

  TensorId moments = t.graph().variables[running.variable].value;
  if (!t.is_switched_on("training")) {
    t.graph().variables[running.variable].learner = Variable::frozen;
  } else if (t.graph().workload.training) {
    moments = batch_moments(t, tensor, running, momentum).id;
  }
  const Tensor y = apply(t.graph(), op::BatchNorm{t.real("eps")},
                         {tensor.id, moments, gamma.id, beta.id, no_tensor}, tensor.type(), {no_tensor});
  t.give(laid_out(y, true, x.axes, order));
}

void layer_norm_layer(Translator& t) {
  t.open_layer_at_fork("input");
  const Value x = t.tensor("input");
  Order last = row_major(x.rank());
  const size_t count = t.integers("normalized_shape").size();
  require(count >= 1 && count <= last.size(), shapes_differ);
  last.erase(last.begin(), last.end() - static_cast<int>(count));
  int64_t width = 1;
  for (const int axis : last) {
    require_one_image(x.axes[axis]);
    width *= x.size(axis);
  }
  const Order order = natural_order(x, last);
  Tensor rows = cast(dense(x, order), t.type());
  if (rows.channels() != width) rows = reshape(rows, {rows.type().elements() / width, width});
  const Tensor gamma = t.vector("weight", width, 1);
  const Tensor beta = t.vector("bias", width, 0);
  t.give(laid_out(normalize_rows(rows, gamma, beta, t.real("eps", 1e-5)), x.batched, x.axes, order));
}

// Instance norm is group norm with a group for each channel.
void group_norm_layer(Translator& t) {
  t.open_layer_at_fork("input");
  const Value x = t.tensor("input");
  require(x.batched && x.rank() >= 2, "its input is not a batch");
  for (int axis = 1; axis < x.rank(); ++axis) require_one_image(x.axes[axis]);
  const int64_t channels = x.size(1);
  const int64_t groups = t.integer("num_groups", channels);
  require(groups >= 1 && channels % groups == 0, "its groups do not divide its channels");
  require(t.number("use_input_stats", 1) != 0, "it uses running statistics");
  t.numbers("momentum");  // of those
  Order order = row_major(x.rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  const Tensor tensor = cast(dense(x, order), t.type());
  const Tensor gamma = t.vector("weight", channels, 1);
  const Tensor beta = t.vector("bias", channels, 0);
  t.give(laid_out(normalize_groups(tensor, groups, gamma, beta, t.real("eps", 1e-5)), true, x.axes, order));
}

// A pooling window and how it moves. With ceil_mode, the last one may reach past the padding.
std::pair<op::Pair, op::Slide> window_of(Translator& t, const Pictures& x) {
  const op::Pair size = x.pair(t, "kernel_size", 1);
  const op::Slide slide{t.integers("stride").empty() ? size : x.pair(t, "stride", 1),
                        x.pair(t, "padding", 0)};
  t.numbers("ceil_mode");  // it shows in the result's size
  for (const int axis : {1, 2}) {
    const int64_t last_start =
        int64_t{x.wanted.along(axis) - 1} * slide.stride.along(axis) - slide.padding.along(axis);
    require(2 * slide.padding.along(axis) <= size.along(axis) && last_start < x.side(axis),
            "a window lies outside its images");
  }
  return {size, slide};
}

Value max_pooled(Translator& t, const Pictures& x, op::Pair size, const op::Slide& slide) {
  require(int64_t{size.h} * size.w <= 256, "its window has more than 256 pixels");
  const TensorType y{t.type(), {x.side(0), x.wanted.h, x.wanted.w, x.side(3)}};
  return x.result(apply(t.graph(), op::MaxPool{slide, size}, {x.tensor.id}, y, {no_tensor}));
}

void max_pooling(Translator& t) {
  const Pictures x(t, t.tensor());
  const auto [size, slide] = window_of(t, x);
  require(x.pair(t, "dilation", 1) == 1, "its window is dilated");
  t.give(max_pooled(t, x, size, slide));
}

void adaptive_max_pooling(Translator& t) {
  const Pictures x(t, t.tensor());
  if (x.wanted == 1) return t.give(largest(x.result(x.tensor), x.one_row ? Order{2} : Order{2, 3}, t.type()));
  require(x.side(1) % x.wanted.h == 0 && x.side(2) % x.wanted.w == 0,
          "its output_size does not divide its images'");
  const op::Pair size{static_cast<int>(x.side(1) / x.wanted.h), static_cast<int>(x.side(2) / x.wanted.w)};
  t.give(max_pooled(t, x, size, {.stride = size}));
}

void average_pooling(Translator& t) {
  const Pictures x(t, t.tensor());
  const std::pair<op::Pair, op::Slide> window = window_of(t, x);
  const auto along = [&](int axis) {
    return op::Mixing{.kind = t.number("count_include_pad", 1) != 0 ? op::Mixing::Kind::padded_window
                                                                    : op::Mixing::Kind::window,
                      .inputs = static_cast<int>(x.side(axis)),
                      .outputs = x.wanted.along(axis),
                      .size = window.first.along(axis),
                      .stride = window.second.stride.along(axis),
                      .padding = window.second.padding.along(axis)};
  };
  t.give(x.result(blend(x.tensor, along(1), along(2))));
}

void adaptive_average_pooling(Translator& t) {
  const Pictures x(t, t.tensor());
  t.give(x.result(average_pool(x.tensor, x.wanted.h, x.wanted.w)));
}

void resizing(Translator& t) {
  const Pictures x(t, t.tensor("input"));
  const std::vector<double> factors = t.numbers("scale_factors");
  const bool linear = t.has("align_corners");
  const bool corners = t.number("align_corners", 0) != 0;
  const bool exact = t.call().name.starts_with("_upsample_nearest_exact");
  const auto along = [&](int axis) {
    op::Mixing mixing{.kind = linear ? op::Mixing::Kind::linear : op::Mixing::Kind::nearest,
                      .inputs = static_cast<int>(x.side(axis)),
                      .outputs = x.wanted.along(axis),
                      .centre = (linear && !corners) || exact ? 0.5F : 0};
    const int ends = corners ? 1 : 0;
    mixing.step =
        static_cast<float>(mixing.inputs - ends) / static_cast<float>(std::max(mixing.outputs - ends, 1));
    if (corners || factors.empty() || mixing.inputs == mixing.outputs) return mixing;
    const double factor = axis == 1 ? factors.front() : factors.back();
    require(std::floor(mixing.inputs * factor) == mixing.outputs, "its scale_factor does not give its size");
    mixing.step = static_cast<float>(1 / factor);
    return mixing;
  };
  t.give(x.result(blend(x.tensor, along(1), along(2))));
}

float probability_of(Translator& t, const std::string& argument, double otherwise) {
  const float probability = t.real(argument, otherwise);
  require(probability >= 0 && probability <= 1, "its probability is not between 0 and 1");
  return probability;
}

Value dropped(Translator& t, const Value& x, float probability) {
  require(x.batched || probability == 0, "it drops weights, and not activations");
  if (probability == 0 || !t.graph().workload.training) return x;
  if (probability == 1) return affine(x, 0);
  const auto drop = [&](Tensor all) {
    if (all.images() != x.images() || all.type().shape.size() == 1)
      all = reshape(all, {x.images(), all.type().elements() / x.images()});
    all = cast(all, t.type());
    return apply(t.graph(), op::Dropout{probability, t.salt()}, {all.id, t.graph().keys}, all.type());
  };
  return each_element(x, drop, /*random=*/true);
}

void dropout_layer(Translator& t) {
  const float probability = probability_of(t, "p", 0.5);
  t.give(dropped(t, t.tensor(t.call().in_place ? "self" : "input"),
                 t.is_switched_on("train") ? probability : 0));
}

// 1 with this probability and otherwise 0, drawn from each image's key. Evaluation takes the mean.
Value coin_tosses(Translator& t, const Axes& axes, float probability) {
  const Value like{{&t.graph()}, true, 0, axes};
  const int64_t each =
      TensorType{DType::f32, dense_shape(like, row_major(axes.size()))}.elements() / like.images();
  const TensorType type{DType::f32, {like.images(), each}};
  const Tensor tosses =
      t.graph().workload.training
          ? above(apply(t.graph(), op::Random{t.salt(), false}, {t.graph().keys}, type), 1 - probability)
          : constant(t.graph(), type, probability);
  return laid_out(tosses, true, axes, row_major(axes.size()));
}

// Stochastic depth is written with this.
void bernoulli(Translator& t) {
  require(t.call().in_place || t.has("p"), "its probabilities are a tensor");
  const Value x = t.tensor();
  Axes axes = x.axes;
  if (!x.batched) {
    require(x.rank() >= 1 && x.size(0) == t.example_batch(),
            "it draws once for the whole batch, and batches are split. Draw for each image");
    axes[0] = {{.size = x.size(0), .batch = true}};
  }
  t.give(coin_tosses(t, axes, probability_of(t, "p", 0.5)));
}

void channel_dropout(Translator& t) {
  const Value x = t.tensor(t.call().in_place ? "self" : "input");
  const float kept = 1 - probability_of(t, "p", 0.5);
  require(x.batched && x.rank() >= 2, "its input is not a batch");
  for (int axis = 2; axis < x.rank(); ++axis) require_one_image(x.axes[axis]);
  if (!t.is_switched_on("train") || kept == 1 || !t.graph().workload.training) return t.give(x);
  Axes axes(x.rank());
  std::copy_n(x.axes.begin(), 2, axes.begin());
  t.give(x * affine(coin_tosses(t, axes, kept), kept > 0 ? 1 / kept : 0));
}

void attention_layer(Translator& t) {
  const Value query = t.tensor("query");
  const Value key = t.tensor("key");
  require(t.number("is_causal", 0) == 0 && t.number("enable_gqa", 0) == 0,
          "it is causal, or shares keys among heads");
  const Value keys = transposed(key, key.rank() - 2, key.rank() - 1);
  const float scale = t.real("scale", 1 / std::sqrt(static_cast<double>(key.size(key.rank() - 1))));
  Value scores = matrix_product(query, keys, t.type(), scale);
  if (t.has("attn_mask")) {
    require(t.is_floating("attn_mask"), "its mask is of truth values. Give one of 0 and -inf");
    scores = scores + t.tensor("attn_mask");
  }
  const Value weights = softmax_along(scores, scores.rank() - 1, t.type());
  t.give(matrix_product(dropped(t, weights, probability_of(t, "dropout_p", 0)), t.tensor("value"), t.type()));
}

}  // namespace

const Rules& layer_rules() {
  static const Rules rules{{"conv1d", convolution},
                           {"conv2d", convolution},
                           {"conv_transpose1d", convolution},
                           {"conv_transpose2d", convolution},
                           {"linear", linear_layer},
                           {"batch_norm", batch_norm_layer},
                           {"layer_norm", layer_norm_layer},
                           {"group_norm", group_norm_layer},
                           {"instance_norm", group_norm_layer},
                           {"max_pool1d", max_pooling},
                           {"max_pool2d", max_pooling},
                           {"adaptive_max_pool1d", adaptive_max_pooling},
                           {"adaptive_max_pool2d", adaptive_max_pooling},
                           {"avg_pool1d", average_pooling},
                           {"avg_pool2d", average_pooling},
                           {"adaptive_avg_pool1d", adaptive_average_pooling},
                           {"adaptive_avg_pool2d", adaptive_average_pooling},
                           {"upsample_nearest2d", resizing},
                           {"_upsample_nearest_exact2d", resizing},
                           {"upsample_bilinear2d", resizing},
                           {"dropout", dropout_layer},
                           {"feature_dropout", channel_dropout},
                           {"bernoulli", bernoulli},
                           {"scaled_dot_product_attention", attention_layer}};
  return rules;
}

}  // namespace dpdemo::pt2
