#include "models/layer_types.h"

#include <algorithm>

#include "core/error.h"
#include "graph/arithmetic.h"

namespace dpdemo {
namespace {

using Kind = LayerSpec::Kind;
using op::Pair;

constexpr int largest_filter = 32;
constexpr int largest_max_pool = 16;
constexpr int largest_average_pool = 8192;

// ---- Values ----

template <class Value>
using Choices = std::vector<std::pair<std::string, Value>>;

const Choices<Activation>& activations() {
  static const Choices<Activation> all{
      {"relu", relu},      {"relu6", relu6},           {"silu", silu},
      {"gelu", gelu},      {"hard_swish", hard_swish}, {"hard_sigmoid", hard_sigmoid},
      {"sigmoid", sigmoid}};
  return all;
}

template <class Value>
Value read_choice(const TomlReader& table, const std::string& key, const Choices<Value>& choices,
                  const std::string& usual) {
  const std::string given = table.text(key).value_or(usual);
  std::string names;
  for (const auto& [name, value] : choices) {
    if (name == given) return value;
    names += fmt::format(R"({}"{}")", names.empty() ? "" : ", ", name);
  }
  table.refuse(key, fmt::format(R"('{}' must be one of {}, not "{}")", key, names, given));
}

Init read_init(const TomlReader& table) {
  return read_choice<Init>(table, "init",
                           {{"standard", Init::standard},
                            {"he", Init::he},
                            {"small", Init::small},
                            {"transformer", Init::transformer}},
                           "standard");
}

int read_required(const TomlReader& table, const std::string& key, int most) {
  if (!table.has(key)) table.refuse(key, fmt::format("this layer needs '{}'", key));
  return *table.integer(key, 1, most);
}

float read_fraction(const TomlReader& table, const std::string& key, double least, double usual) {
  const double value = table.number(key).value_or(usual);
  if (!(value >= least && value <= 0.999))
    table.refuse(key, fmt::format("'{}' must be from {} to 0.999, not {}", key, least, value));
  return static_cast<float>(value);
}

float read_epsilon(const TomlReader& table) { return read_fraction(table, "epsilon", 1e-12, 1e-5); }

// One number, or [height, width].
Pair read_pair(const TomlReader& table, const std::string& key, int least, Pair most, Pair usual) {
  const auto pair = table.integer_pair(key, least, std::max(most.h, most.w));
  if (!pair) return usual;
  if (pair->first > most.h || pair->second > most.w)
    table.refuse(key, fmt::format("'{}' must be at most [{}, {}] here", key, most.h, most.w));
  return {pair->first, pair->second};
}

std::array<double, 2> shrinking(Pair stride) { return {1.0 * stride.h, 1.0 * stride.w}; }
std::array<double, 2> growing(Pair scale) { return {1.0 / scale.h, 1.0 / scale.w}; }

// ---- Layers with filters ----

// A transposed convolution doubles the sides unless it is told otherwise.
ConvOptions read_conv_options(const TomlReader& table, bool transposed) {
  ConvOptions options;
  options.size = read_pair(table, "size", 1, largest_filter, transposed ? 2 : 3);
  options.stride = read_pair(table, "stride", 1, largest_filter, transposed ? options.size : 1);
  options.dilation = read_pair(table, "dilation", 1, 64, 1);
  const Pair most_padding{options.dilation.h * (options.size.h - 1),
                          options.dilation.w * (options.size.w - 1)};
  if (transposed || table.has("padding")) options.padding = read_pair(table, "padding", 0, most_padding, 0);
  options.groups = table.integer("groups", 1, widest_layer).value_or(1);
  options.bias = table.boolean("bias").value_or(false);
  options.init = read_init(table);
  options.out = table.integer("out", 1, widest_layer).value_or(0);  // one that lacks it is refused later
  return options;
}

void read_conv(const TomlReader& table, LayerSpec& layer) {
  const ConvOptions options = read_conv_options(table, /*transposed=*/false);
  layer.shrink = shrinking(options.stride);
  layer.apply = [=](const Scope& net, Tensor x, int) { return conv(net, x, options); };
}

void read_conv_transpose(const TomlReader& table, LayerSpec& layer) {
  const ConvOptions options = read_conv_options(table, /*transposed=*/true);
  const Pair extra = read_pair(table, "output_padding", 0, {options.stride.h - 1, options.stride.w - 1}, 0);
  layer.shrink = growing(options.stride);
  layer.apply = [=](const Scope& net, Tensor x, int) { return conv_transpose(net, x, options, extra); };
}

void read_linear(const TomlReader& table, LayerSpec& layer) {
  const bool bias = table.boolean("bias").value_or(true);
  const Init init = read_init(table);
  layer.apply = [=](const Scope& net, Tensor x, int out) { return linear(net, x, {out, bias, init}); };
}

void read_squeeze_excite(const TomlReader& table, LayerSpec& layer) {
  const int hidden = read_required(table, "hidden", widest_layer);
  const Activation activation = read_choice(table, "activation", activations(), "relu");
  const Activation gate = read_choice(table, "gate", activations(), "sigmoid");
  layer.apply = [=](const Scope& net, Tensor x, int) {
    return squeeze_excite(net, x, hidden, activation, gate);
  };
}

void read_attention(const TomlReader& table, LayerSpec& layer) {
  const int heads = read_required(table, "heads", widest_layer);
  const Init init = read_init(table);
  layer.apply = [=](const Scope& net, Tensor x, int) { return self_attention(net, x, heads, init); };
}

void read_tokens(const TomlReader& table, LayerSpec& layer) {
  const bool with_class_token = table.boolean("class_token").value_or(true);
  layer.apply = [=](const Scope& net, Tensor x, int) { return to_tokens(net, x, with_class_token); };
}

// ---- Norms and noise ----

void read_batch_norm(const TomlReader& /*table*/, LayerSpec& layer) {
  layer.apply = [](const Scope& net, Tensor x, int) { return batch_norm(net, x); };
}

void read_layer_norm(const TomlReader& table, LayerSpec& layer) {
  const float epsilon = read_epsilon(table);
  layer.apply = [=](const Scope& net, Tensor x, int) { return layer_norm(net, x, epsilon); };
}

void read_group_norm(const TomlReader& table, LayerSpec& layer) {
  const int groups = read_required(table, "groups", widest_layer);
  const float epsilon = read_epsilon(table);
  layer.apply = [=](const Scope& net, Tensor x, int) { return group_norm(net, x, groups, epsilon); };
}

void read_dropout(const TomlReader& table, LayerSpec& layer) {
  const float probability = read_fraction(table, "probability", 0, 0.5);
  layer.apply = [=](const Scope&, Tensor x, int) { return dropout(x, probability); };
}

void read_stochastic_depth(const TomlReader& table, LayerSpec& layer) {
  const float probability = read_fraction(table, "probability", 0, 0.1);
  layer.apply = [=](const Scope&, Tensor x, int) { return stochastic_depth(x, probability); };
}

// ---- Layers that move pixels ----

PoolOptions read_window(const TomlReader& table, int largest) {
  const Pair size = read_pair(table, "size", 1, largest, 2);
  return {.size = size,
          .stride = read_pair(table, "stride", 1, largest, size),
          .padding = read_pair(table, "padding", 0, {size.h / 2, size.w / 2}, 0),
          .ceil_mode = table.boolean("ceil_mode").value_or(false),
          .count_padding = table.boolean("count_padding").value_or(true)};
}

void read_max_pool(const TomlReader& table, LayerSpec& layer) {
  const PoolOptions window = read_window(table, largest_max_pool);
  layer.shrink = shrinking(window.stride);
  layer.apply = [=](const Scope&, Tensor x, int) { return max_pool(x, window); };
}

void read_average_pool(const TomlReader& table, LayerSpec& layer) {
  if (table.has("to")) {
    for (const char* key : {"size", "stride", "padding", "ceil_mode", "count_padding"}) {
      if (table.has(key))
        table.refuse("to", fmt::format("give the window's '{}' or 'to', but not both", key));
    }
    const Pair to = read_pair(table, "to", 1, largest_average_pool, 1);
    layer.apply = [=](const Scope&, Tensor x, int) { return average_pool(x, to.h, to.w); };
    return;
  }
  const PoolOptions window = read_window(table, largest_average_pool);
  layer.shrink = shrinking(window.stride);
  layer.apply = [=](const Scope&, Tensor x, int) { return average_pool(x, window); };
}

// Pooling windows are small. The largest of the windows' maxima is the image's maximum, so the image is
// halved until one square window covers it.
Tensor global_max_pool(Tensor x) {
  Shape shape = image_shape(x, "pooling");
  while (shape[1] != shape[2] || shape[1] > largest_max_pool) {
    x = max_pool(x, {.size = 3, .stride = 2, .padding = 1});
    shape = x.type().shape;
  }
  const auto side = static_cast<int>(shape[1]);
  return side == 1 ? x : max_pool(x, {.size = side, .stride = side});
}

Tensor global_average_pool(Tensor x) {
  const Shape shape = x.type().shape;
  if (shape.size() != 3) return average_pool(x, 1, 1);
  const Tensor column_of_tokens = reshape(x, Shape{shape[0], shape[1], 1, shape[2]});
  return reshape(average_pool(column_of_tokens, 1, 1), Shape{shape[0], shape[2]});
}

void read_upsample(const TomlReader& table, LayerSpec& layer) {
  const Pair scale = read_pair(table, "scale", 1, 32, 2);
  const bool bilinear = read_choice<bool>(table, "mode", {{"nearest", false}, {"bilinear", true}}, "nearest");
  layer.shrink = growing(scale);
  layer.apply = [=](const Scope&, Tensor x, int) { return upsample(x, scale, bilinear); };
}

void read_pad(const TomlReader& table, LayerSpec& layer) {
  const Pair before = read_pair(table, "before", 0, longest_side, 0);
  const Pair after = read_pair(table, "after", 0, longest_side, 0);
  layer.apply = [=](const Scope&, Tensor x, int) {
    image_shape(x, "padding");
    return pad(pad(x, 1, before.h, after.h), 2, before.w, after.w);
  };
}

void read_slice(const TomlReader& table, LayerSpec& layer) {
  constexpr int last = -1;
  const int axis =
      read_choice<int>(table, "axis", {{"channels", last}, {"height", 1}, {"width", 2}}, "channels");
  const int first = table.integer("first", 0, widest_layer).value_or(0);
  const int count = read_required(table, "count", widest_layer);
  layer.apply = [=](const Scope&, Tensor x, int) {
    const Shape shape = axis == last ? x.type().shape : image_shape(x, "this slice");
    const int along = axis == last ? static_cast<int>(shape.size()) - 1 : axis;
    if (first + count > shape[along]) {
      fail(Failure::input, "this slice takes {} from number {} on, but there are only {}", count, first,
           shape[along]);
    }
    return slice(x, along, first, count);
  };
}

void read_residual(const TomlReader& table, LayerSpec& layer) {
  layer.relu = table.boolean("relu").value_or(true);
}

LayerType without_keys(const std::string& name, Tensor (*function)(Tensor)) {
  return {name, Kind::other, "", {}, [=](const TomlReader&, LayerSpec& layer) {
            layer.apply = [=](const Scope&, Tensor x, int) { return function(x); };
          }};
}

std::vector<LayerType> all_types() {
  std::vector<LayerType> types{
      {"conv",
       Kind::conv,
       "conv",
       {"out", "size", "stride", "padding", "dilation", "groups", "bias", "init"},
       read_conv},
      {"linear", Kind::linear, "fc", {"out", "bias", "init"}, read_linear},
      {"conv_transpose",
       Kind::conv,
       "deconv",
       {"out", "size", "stride", "padding", "output_padding", "dilation", "groups", "bias", "init"},
       read_conv_transpose},
      {"batch_norm", Kind::other, "bn", {}, read_batch_norm},
      {"layer_norm", Kind::other, "norm", {"epsilon"}, read_layer_norm},
      {"group_norm", Kind::other, "gn", {"groups", "epsilon"}, read_group_norm},
      {"dropout", Kind::other, "", {"probability"}, read_dropout},
      {"stochastic_depth", Kind::other, "", {"probability"}, read_stochastic_depth},
      {"max_pool", Kind::other, "", {"size", "stride", "padding", "ceil_mode"}, read_max_pool},
      {"average_pool",
       Kind::other,
       "",
       {"size", "stride", "padding", "ceil_mode", "count_padding", "to"},
       read_average_pool},
      without_keys("global_max_pool", global_max_pool),
      without_keys("global_average_pool", global_average_pool),
      {"upsample", Kind::other, "", {"scale", "mode"}, read_upsample},
      {"pad", Kind::other, "", {"before", "after"}, read_pad},
      {"slice", Kind::other, "", {"axis", "first", "count"}, read_slice},
      {"squeeze_excite",
       Kind::other,
       "se",
       {"hidden", "activation", "gate"},
       read_squeeze_excite,
       {"fc1", "fc2"}},
      {"tokens", Kind::other, "tokens", {"class_token"}, read_tokens},
      {"attention", Kind::other, "attn", {"heads", "init"}, read_attention, {"qkv", "proj"}},
      without_keys("class_token", class_token),
      {"residual",
       Kind::residual,
       "block",
       {"layers", "relu"},
       read_residual,
       {"downsample.0", "downsample.1"}},
      {"concat", Kind::concat, "concat", {"branches"}, nullptr},
      {"repeat", std::nullopt, "", {"layers", "times"}, nullptr},
  };
  for (const auto& [name, activation] : activations()) types.push_back(without_keys(name, activation));
  return types;
}

}  // namespace

const std::vector<LayerType>& layer_types() {
  static const std::vector<LayerType> types = all_types();
  return types;
}

}  // namespace dpdemo
