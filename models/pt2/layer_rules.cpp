// The rules for PyTorch's layers: linear maps, norms, dropout and attention.
#include <algorithm>
#include <cmath>

#include "graph/arithmetic.h"
#include "graph/layers.h"
#include "models/pt2/algebra.h"
#include "models/pt2/translator.h"

namespace dpdemo::pt2 {
namespace {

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
  t.give(laid_out(t.with_bias(y), x.batched, axes, order));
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
  Axes axes = x.axes;
  for (const int axis : last) {
    require_one_image(x.axes[axis]);
    width *= x.size(axis);
    axes[axis] = axis_of(x.size(axis));
  }
  const Order order = natural_order(x, last);
  Tensor rows = cast(dense(x, order), t.type());
  if (rows.channels() != width) rows = reshape(rows, {rows.type().elements() / width, width});
  const Tensor gamma = t.vector("weight", width, 1);
  const Tensor beta = t.vector("bias", width, 0);
  t.give(laid_out(normalize_rows(rows, gamma, beta, t.real("eps", 1e-5)), x.batched, axes, order));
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
  // In eval mode it returns its very input, so the export takes that input's other readers for its own.
  const bool unclear = t.number("train") == 0 && t.result_forks();
  if (unclear || !t.is_switched_on("train") || kept == 1 || !t.graph().workload.training) return t.give(x);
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
  static const Rules rules{{"linear", linear_layer},
                           {"batch_norm", batch_norm_layer},
                           {"layer_norm", layer_norm_layer},
                           {"group_norm", group_norm_layer},
                           {"instance_norm", group_norm_layer},
                           {"dropout", dropout_layer},
                           {"feature_dropout", channel_dropout},
                           {"bernoulli", bernoulli},
                           {"scaled_dot_product_attention", attention_layer}};
  return rules;
}

}  // namespace dpdemo::pt2
