// How the translator makes an archive's parameters and buffers into variables, and groups them in layers.
#include <algorithm>
#include <utility>

#include "core/error.h"
#include "graph/arithmetic.h"
#include "graph/layers.h"
#include "models/pt2/translator.h"

namespace dpdemo::pt2 {
namespace {

// "bn1" for "bn1.running_mean".
std::vector<std::string> scopes_of(const Stored& stored, const std::string& ending) {
  std::vector<std::string> scopes;
  for (const std::string& name : stored.names) {
    require(name.ends_with(ending) && stored.saved && !stored.parameter,
            "its statistics are not a module's buffers running_mean and running_var. Use nn.BatchNorm2d");
    scopes.push_back(name.substr(0, name.size() - ending.size()));
  }
  return scopes;
}

}  // namespace

// A tensor's first use decides how it is kept. Any later use is a view of that.
const Value& Translator::declare(size_t index, Variable::Kind kind, const Shape& shape) {
  if (declared_.contains(index)) return declared_.at(index);
  const Stored& stored = exported_.stored[index];
  require(std::ranges::count(stored.shape, 0) == 0, "a tensor is empty");
  const Order order = shape.size() == 4 ? Order{0, 2, 3, 1} : row_major(shape.size());
  TensorType type{kind == Variable::Kind::filter ? this->type() : DType::f32};
  for (const int axis : order) type.shape.push_back(shape[axis]);

  const Tensor tensor = add_variable(graph(),
                                     {.name = stored.names[0],
                                      .kind = stored.parameter ? kind : Variable::Kind::statistic,
                                      .spread = stored.spread,
                                      .file_shape = stored.shape,
                                      .initial = stored.read,
                                      .saved = stored.saved,
                                      .aliases = {stored.names.begin() + 1, stored.names.end()}},
                                     type);
  if (!stored.learns) graph().variables.back().learner = Variable::frozen;
  return declared_[index] = reshaped(laid_out(tensor, false, axes_of(shape), order), stored.shape);
}

Value Translator::filter(const std::string& argument, const Shape& shape) {
  const auto stored = exported_.stored_as.find(tensor_name(argument));
  const bool parameter = stored != exported_.stored_as.end() && exported_.stored[stored->second].parameter;
  const std::string& own = parameter ? exported_.stored[stored->second].names[0] : call().module;
  const std::string name = own.ends_with(".weight") ? own.substr(0, own.rfind('.')) : own;
  open_layer(graph(), Scope()[name.empty() ? call().name : name]);
  if (parameter) declare(stored->second, Variable::Kind::filter, shape);
  const Value weights = tensor(argument);
  require(!weights.batched, "its weights depend on the image");
  return reshaped(weights, shape);
}

void Translator::open_layer_at_fork(const std::string& argument) {
  if (readers_[tensor_name(argument)] > 1 && !call().module.empty())
    open_layer(graph(), Scope()[call().module]);
}

Tensor Translator::vector(const std::string& argument, int64_t size, float otherwise) {
  if (!has(argument)) return constant(graph(), {DType::f32, {size}}, otherwise);
  const Value numbers = reshaped(tensor(argument), {size});
  require(!numbers.batched, "its weights depend on the image");
  return cast(dense(numbers, {0}), DType::f32);
}

Tensor Translator::with_bias(Tensor y) {
  return has("bias") ? add_bias(y, vector("bias", y.channels(), 0)) : y;
}

Translator::Running Translator::running_statistics(int64_t channels) {
  const auto buffer = [&](const std::string& argument) {
    const auto stored =
        has(argument) ? exported_.stored_as.find(tensor_name(argument)) : exported_.stored_as.end();
    require(
        stored != exported_.stored_as.end() && !declared_.contains(stored->second) &&
            exported_.stored[stored->second].shape == Shape{channels},
        "it keeps no running statistics of its own, which evaluation needs. Set track_running_stats=True");
    held_by_batch_norms_.insert(stored->second);
    return stored->second;
  };
  const size_t index = buffer("running_mean");
  const Stored& mean = exported_.stored[index];
  const Stored& variance = exported_.stored[buffer("running_var")];
  const auto [entry, is_new] = running_.try_emplace(index, Running{graph().variables.size(), 0, -1});
  Running& running = entry->second;
  ++running.earlier;
  last_layer_[running.variable] = graph().pen.layer;
  if (!is_new) return running;

  running.uses = readers_[tensor_name("running_mean")];
  const std::vector<std::string> scopes = scopes_of(mean, ".running_mean");
  require(scopes == scopes_of(variance, ".running_var"),
          "its mean and its variance are of different modules");
  const auto both = [read_mean = mean.read, read_variance = variance.read] {
    std::vector<float> values = read_mean();
    std::ranges::copy(read_variance(), std::back_inserter(values));
    return values;
  };
  add_variable(graph(),
               {.name = scopes[0],
                .kind = Variable::Kind::running,
                .file_shape = {channels},
                .initial = both,
                .aliases = {scopes.begin() + 1, scopes.end()}},
               {DType::f32, {2, channels}});
  return running;
}

// They are saved with the rest, so that the module's load_state_dict finds all of its keys. It needs no count
// of a batch norm's steps.
void Translator::keep_unused_tensors() {
  const int last = std::exchange(graph().pen.layer, 0);
  for (size_t index = 0; index < exported_.stored.size(); ++index) {
    const Stored& stored = exported_.stored[index];
    const int64_t elements = TensorType{DType::f32, stored.shape}.elements();
    if (!stored.saved || elements == 0 || stored.names[0].ends_with("num_batches_tracked")) continue;
    if (!held_by_batch_norms_.contains(index)) declare(index, Variable::Kind::vector, {elements});
  }
  graph().pen.layer = last;
}

// A variable lives on one stage of a pipeline, so no cut may lie between two layers that use it.
void Translator::join_layers_that_share() {
  Graph& whole = graph();
  std::map<TensorId, std::pair<int, int>> readers;  // the first and the last layer that reads each tensor
  for (const Node& node : whole.nodes) {
    for (const TensorId in : node.in)
      readers.try_emplace(in, node.layer, 0).first->second.second = node.layer;
  }
  std::vector<bool> joins(whole.layers.size());  // whether each layer becomes part of the one before
  for (size_t index = 0; index < whole.variables.size(); ++index) {
    Variable& variable = whole.variables[index];
    int last = variable.layer;
    if (last_layer_.contains(index)) {
      last = last_layer_.at(index);
    } else if (readers.contains(variable.value)) {
      std::tie(variable.layer, last) = readers.at(variable.value);
    }
    std::fill(joins.begin() + variable.layer + 1, joins.begin() + last + 1, true);
  }

  std::vector<int> number;
  const std::vector<std::string> names = std::exchange(whole.layers, {});
  for (size_t layer = 0; layer < names.size(); ++layer) {
    if (!joins[layer]) open_layer(whole, Scope()[names[layer]]);
    number.push_back(whole.pen.layer);
  }
  for (Node& node : whole.nodes) node.layer = number[node.layer];
  for (Variable& variable : whole.variables) variable.layer = number[variable.layer];
}

}  // namespace dpdemo::pt2
