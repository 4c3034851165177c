#include "graph/freeze.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace dpdemo {
namespace {

bool is_named(const Graph& graph, const Variable& variable, const std::string& name) {
  if (name == "backbone") return variable.layer + 1 < std::ssize(graph.layers);
  return is_within(variable.name, name) || is_within(graph.layers[variable.layer], name);
}

// Drops the nodes that take the batch's moments, and hands their readers the running ones. The change of a
// batch norm that is used several times is a sum.
void use_running_statistics(Graph& graph, const Variable& running, TensorId change) {
  const auto place = graph.nodes.begin() + graph.writers()[change];
  const Node source = std::move(*place);
  graph.nodes.erase(place);
  if (std::holds_alternative<op::Add>(source.op)) {
    for (const TensorId part : source.in) use_running_statistics(graph, running, part);
    return;
  }
  for (Node& node : graph.nodes)
    std::ranges::replace(node.in, source[op::BatchMoments::moments], running.value);
}

bool learns(const Variable& variable) {
  return variable.is_parameter() && variable.learner != Variable::frozen;
}

}  // namespace

void freeze(Graph& graph, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    bool found = false;
    for (Variable& variable : graph.variables) {
      if (!is_named(graph, variable, name)) continue;
      found = true;
      variable.learner = Variable::frozen;
      if (variable.kind == Variable::Kind::running && variable.change != no_tensor) {
        use_running_statistics(graph, variable, std::exchange(variable.change, no_tensor));
      }
    }
    if (!found) {
      fail(Failure::input, "--freeze: '{}' names no weights of this network. `dpdemo plan` lists its layers.",
           name);
    }
  }
  if (!names.empty() && std::ranges::none_of(graph.variables, learns)) {
    fail(Failure::input, "--freeze leaves nothing to train. Name fewer layers, or use `dpdemo eval`.");
  }
}

void freeze_unreached(Graph& graph) {
  for (Variable& variable : graph.variables) {
    if (variable.is_parameter() && variable.change == no_tensor) variable.learner = Variable::frozen;
  }
  if (std::ranges::none_of(graph.variables, learns))
    fail(Failure::input,
         "the network has no parameter that can learn. Give at least one requires_grad=True.");
}

}  // namespace dpdemo
