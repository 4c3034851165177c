#include "tests/operators/gradient_check.h"

#include <algorithm>
#include <cmath>

#include "check/table.h"
#include "core/random.h"
#include "graph/gradient.h"
#include "tests/operators/reference.h"

namespace dpdemo::check {
namespace {

constexpr int64_t largest_input = 25000;  // each probe runs the reference twice
constexpr int probes_per_input = 4;
constexpr double nudge = 1e-5;  // a smaller one drowns in the rounding of a mean of 1000
constexpr double noise = 1e-7;  // of the differences themselves: fp64's rounding divided by the nudge

HostTensor zeros(const TensorType& type) { return {type, std::vector<double>(type.elements())}; }

double root_mean_square(const HostTensor& tensor) {
  double sum = 0;
  for (double value : tensor.values) sum += value * value;
  return std::sqrt(sum / static_cast<double>(tensor.values.size()));
}

// Nothing learns these, so no rule passes them a gradient.
bool is_constant(const Op& op, op::Slot input) {
  if (std::holds_alternative<op::BatchNorm>(op)) return input == op::BatchNorm::moments;
  if (std::holds_alternative<op::Warp>(op)) return input != op::Warp::x;
  return std::holds_alternative<op::WarpGrad>(op) && input != op::WarpGrad::dy;
}

// One case as a graph, with its backward pass.
class Trial {
 public:
  // A batch norm reads the case's moments as a frozen one does, or x's own as one in training does.
  Trial(const Case& which, bool own_moments) {
    Node node{which.op};
    for (const HostTensor& tensor : initial_values(which.in)) {
      const TensorId id = node.in.emplace_back(tensor ? add_given(tensor) : no_tensor);
      const op::In input(static_cast<int>(node.in.size()) - 1);
      if (tensor && tensor.dtype == DType::f32 && !is_constant(which.op, input))
        inputs_.push_back({&graph_, id});
    }
    if (own_moments) {
      const TensorType pair = *which[op::BatchNorm::moments].type;
      node[op::BatchNorm::moments] =
          apply(graph_, op::BatchMoments{}, {node[op::BatchNorm::x]}, pair, {graph_.add_tensor(pair)}).id;
    }
    node.out.assign(which.out.size(), no_tensor);  // the rule asks for a mask or for choices
    y_ = node[op::result] = graph_.add_tensor(*which[op::result].type);
    graph_.nodes.push_back(std::move(node));
    forward_nodes_ = graph_.nodes.size();

    HostTensor dy = zeros(graph_.tensors[y_]);
    for (int64_t i = 0; i < dy.elements(); ++i) dy[i] = 2 * random_uniform(1, i) - 1;
    dy_ = add_given(dy);
    gradients_ = gradients({&graph_, y_}, {&graph_, dy_}, inputs_);
  }

  double largest_error(const Evaluate& evaluate) const {
    const HostTensors values = run(evaluate, given_, graph_.nodes.size());
    double largest = 0;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const HostTensor gradient =
          gradients_[i].id == no_tensor ? zeros(inputs_[i].type()) : values[gradients_[i].id];
      const double typical = root_mean_square(gradient);
      for (int probe = 0; probe < probes_per_input; ++probe) {
        const auto index = static_cast<int64_t>(random_bits(i, probe) % gradient.values.size());
        const double error = std::abs(gradient[index] - slope(inputs_[i].id, index)) - noise;
        if (std::isnan(error)) return infinity;
        if (error > 0) largest = std::max(largest, error / typical);
      }
    }
    return largest;
  }

  void add_needed(std::vector<op::Slot>& needed) const {
    const Node& forward = graph_.nodes[forward_nodes_ - 1];
    const auto note = [&](op::Slot operand) {
      const auto reads = [&](const Node& node) {
        return node.backward && std::ranges::count(node.in, forward[operand]) > 0;
      };
      if (forward[operand] != no_tensor && std::ranges::any_of(graph_.nodes, reads) &&
          std::ranges::count(needed, operand) == 0) {
        needed.push_back(operand);
      }
    };
    for (int i = 0; i < std::ssize(forward.in); ++i) note(op::In(i));
    for (int i = 0; i < std::ssize(forward.out); ++i) note(op::Out(i));
  }

 private:
  TensorId add_given(const HostTensor& tensor) {
    const TensorId id = graph_.add_tensor(tensor);
    given_.resize(id);
    given_.push_back(tensor);
    return id;
  }

  // Runs the first `count` nodes. `values` is indexed by tensor.
  HostTensors run(const Evaluate& evaluate, HostTensors values, size_t count) const {
    values.resize(graph_.tensors.size());
    for (size_t index = 0; index < count; ++index) {
      const Node& node = graph_.nodes[index];
      HostTensors in;
      HostTensors out;
      in.reserve(node.in.size());
      out.reserve(node.out.size());
      for (TensorId id : node.in) in.push_back(id == no_tensor ? HostTensor{} : values[id]);
      for (TensorId id : node.out) out.push_back(id == no_tensor ? HostTensor{} : zeros(graph_.tensors[id]));
      out = evaluate(node.op, in, out);
      for (size_t i = 0; i < out.size(); ++i) {
        if (out[i]) values[node.out[i]] = std::move(out[i]);
      }
    }
    return values;
  }

  // The slope of sum(dy * y) along one element of one input.
  double slope(TensorId input, int64_t index) const {
    const auto moved = [&](double by) {
      HostTensors values = given_;
      values[input][index] += by;
      return std::move(run(exactly, std::move(values), forward_nodes_)[y_]);
    };
    const HostTensor above = moved(nudge);
    const HostTensor below = moved(-nudge);
    double sum = 0;
    for (int64_t i = 0; i < std::ssize(above.values); ++i) sum += given_[dy_][i] * (above[i] - below[i]);
    return sum / (2 * nudge);
  }

  Graph graph_;
  size_t forward_nodes_ = 0;
  HostTensors given_;  // by tensor
  TensorId y_ = no_tensor;
  TensorId dy_ = no_tensor;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> gradients_;
};

bool can_probe(const Case& which) {
  if (!traits_of(which.op).gradient.exists || !which.smooth || !which[op::result].type) return false;
  const auto small = [](const Operand& in) { return !in.type || in.type->elements() <= largest_input; };
  const auto finite = [](const HostTensor& in) {
    return std::ranges::all_of(in.values, [](double value) { return std::isfinite(value); });
  };
  return std::ranges::all_of(which.in, small) && std::ranges::all_of(initial_values(which.in), finite);
}

}  // namespace

std::map<std::string_view, GradientFindings> check_gradients(const Evaluate& evaluate,
                                                             std::string_view only) {
  std::map<std::string_view, GradientFindings> report;
  for (const Case& which : operator_cases(Precision::fp32)) {
    if ((!only.empty() && name_of(which.op) != only) || !can_probe(which)) continue;
    GradientFindings& findings = report[name_of(which.op)];
    const auto check = [&](bool own_moments) {
      const Trial trial(which, own_moments);
      trial.add_needed(findings.needed);
      if (const double error = trial.largest_error(evaluate); error > findings.error) {
        findings.error = error;
        findings.worst_case = to_string(which);
      }
    };
    check(false);
    // With the moments of only a few rows, the result is nearly constant and the gradient is all
    // cancellation.
    if (std::holds_alternative<op::BatchNorm>(which.op) && which[op::BatchNorm::x].type->rows() >= 4)
      check(true);
  }
  return report;
}

}  // namespace dpdemo::check
