#include "graph/build.h"

#include <algorithm>

#include "core/error.h"

namespace dpdemo {

Scope Scope::operator[](std::string_view child) const {
  Scope scope;
  scope.name_ = name_.empty() ? std::string(child) : fmt::format("{}.{}", name_, child);
  return scope;
}

void open_layer(Graph& graph, const Scope& net) {
  graph.pen.layer = static_cast<int>(graph.layers.size());
  graph.layers.push_back(net.name());
}

Tensor add_variable(Graph& graph, Variable variable, TensorType type) {
  variable.layer = graph.pen.layer;
  variable.learner = graph.pen.learner;
  variable.value = graph.add_tensor(std::move(type));
  graph.variables.push_back(std::move(variable));
  return {&graph, graph.variables.back().value};
}

Variable& variable_of(Tensor value) {
  const auto found = std::ranges::find(value.graph->variables, value.id, &Variable::value);
  expect(found != value.graph->variables.end(), "the tensor is a variable");
  return *found;
}

Tensor add_vector(Graph& graph, const Scope& name, int64_t size, float center, float spread) {
  return add_variable(graph, {name.name(), Variable::Kind::vector, center, spread, {size}},
                      {DType::f32, {size}});
}

Tensor add_normal_filter(Graph& graph, const Scope& name, TensorType type, float deviation) {
  Shape file_shape = type.shape;
  std::rotate(file_shape.begin() + 1, file_shape.end() - 1, file_shape.end());
  return add_variable(graph,
                      {.name = name.name(), .spread = deviation, .file_shape = file_shape, .normal = true},
                      std::move(type));
}

Tensor add_statistic(Graph& graph, const Scope& name, int64_t size, const Op& follow) {
  return add_variable(
      graph, {.name = name.name(), .kind = Variable::Kind::statistic, .file_shape = {size}, .follow = follow},
      {DType::f32, {size}});
}

Tensor apply(Graph& graph, const Op& op, std::vector<TensorId> in, TensorType result,
             std::vector<TensorId> more) {
  const TensorId id = graph.add_tensor(std::move(result));
  more.insert(more.begin(), id);
  graph.nodes.push_back({op, std::move(in), std::move(more), graph.pen.layer, graph.pen.backward});
  return {&graph, id};
}

}  // namespace dpdemo
