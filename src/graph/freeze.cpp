#include "graph/freeze.h"

#include <algorithm>

#include "core/error.h"

namespace dpdemo {
namespace {

bool is_named(const Graph& graph, const Variable& variable, const std::string& name) {
  if (name == "backbone") return variable.layer + 1 < std::ssize(graph.layers);
  return is_within(variable.name, name) || is_within(graph.layers[variable.layer], name);
}

// Drops the node that takes the batch's moments, and hands its readers the running ones.
void use_running_statistics(Graph& graph, Variable& running) {
  const auto source = graph.nodes.begin() + graph.writers()[running.change];
  const TensorId moments = (*source)[op::BatchMoments::moments];
  graph.nodes.erase(source);
  for (Node& node : graph.nodes) std::ranges::replace(node.in, moments, running.value);
  running.change = no_tensor;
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
        use_running_statistics(graph, variable);
      }
    }
    if (!found) {
      fail(Failure::input, "--freeze: '{}' names no weights of this network. `dpdemo plan` lists its layers.",
           name);
    }
  }
  const auto learns = [](const Variable& v) { return v.is_parameter() && v.learner != Variable::frozen; };
  if (!names.empty() && std::ranges::none_of(graph.variables, learns)) {
    fail(Failure::input, "--freeze leaves nothing to train. Name fewer layers, or use `dpdemo eval`.");
  }
}

}  // namespace dpdemo
