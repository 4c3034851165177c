#include "tests/operators/gradient_check.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "check/table.h"
#include "core/random.h"
#include "tests/operators/reference.h"

namespace dpdemo::check {
namespace {

constexpr int64_t largest_input = 25000;  // each probe runs the reference twice
constexpr int probes_per_input = 8;
constexpr double step = 1e-5;  // a smaller one drowns in the rounding of a mean of 1000

HostTensor zeros(const TensorType& type) { return {type, std::vector<double>(type.elements())}; }
HostTensor zeros_like(const HostTensor& tensor) { return tensor ? zeros(tensor) : HostTensor{}; }

// Runs a case as training does, which for batch norm means with x's own moments, and with the mask or
// the choices kept. Replaces the moments in `in`.
HostTensors forward(const Evaluate& evaluate, const Case& which, HostTensors& in) {
  HostTensors out = initial_values(which.out);
  const auto* norm = std::get_if<op::BatchNorm>(&which.op);
  const auto* bias = std::get_if<op::BiasAct>(&which.op);
  if (norm != nullptr) in[1] = evaluate(op::BatchMoments{}, {in[0]}, {zeros(in[1]), zeros(in[1])})[0];
  if ((norm != nullptr && norm->relu) || (bias != nullptr && bias->relu)) out[1] = zeros(mask_type(in[0]));
  if (std::holds_alternative<op::MaxPool>(which.op)) out[1] = zeros({DType::u8, out[0].shape});
  return evaluate(which.op, in, out);
}

// The gradient for each input that has one, from dy and from what the forward operator read and wrote.
struct Backward {
  const Evaluate& evaluate;
  const HostTensors& in;
  const HostTensors& out;
  const HostTensor& dy;

  HostTensor gradient_of(int input, const Op& op, const HostTensors& operands) const {
    return evaluate(op, operands, {zeros(in[input])})[0];
  }

  HostTensors operator()(const op::Dropout& op) const { return {gradient_of(0, op, {dy, in[1]})}; }

  HostTensors operator()(const op::BiasAct& op) const {
    HostTensors gradients = evaluate(op::BiasActGrad{op.leak}, {dy, out[1]},
                                     {op.relu ? zeros(dy) : HostTensor{}, zeros_like(in[1])});
    if (!op.relu) gradients[0] = dy;
    return gradients;
  }

  HostTensors operator()(const op::Conv& op) const {
    const op::Slide slide{op.stride, op.padding};
    return {gradient_of(0, op::ConvInputGrad{slide}, {dy, in[1]}),
            gradient_of(1, op::ConvWeightGrad{slide}, {in[0], dy})};
  }

  HostTensors operator()(const op::MatMul& op) const {
    return {op.transpose_a ? gradient_of(0, op::MatMul{op.transpose_b, true}, {in[1], dy})
                           : gradient_of(0, op::MatMul{false, !op.transpose_b}, {dy, in[1]}),
            op.transpose_b ? gradient_of(1, op::MatMul{true, op.transpose_a}, {dy, in[0]})
                           : gradient_of(1, op::MatMul{!op.transpose_a, false}, {in[0], dy})};
  }

  HostTensors operator()(const op::BatchNorm& op) const {
    const HostTensors sums =
        evaluate(op::BatchNormSums{op.epsilon, dy.rows()}, {dy, out[1], in[0], in[1], {}},
                 {zeros(in[2]), zeros(in[3]), zeros(in[1]), zeros_like(in[4])});
    return {gradient_of(0, op::BatchNormGrad{op.epsilon}, {dy, out[1], in[0], in[1], in[2], sums[2]}),
            {},
            sums[0],
            sums[1],
            sums[3]};
  }

  HostTensors operator()(const op::MaxPool& op) const {
    return {gradient_of(0, op::MaxPoolGrad{{op.stride, op.padding}, op.size}, {dy, out[1]})};
  }

  HostTensors operator()(const op::AveragePool&) const {
    return {gradient_of(0, op::AveragePoolGrad{}, {dy})};
  }

  HostTensors operator()(const op::CrossEntropy& op) const {
    return {gradient_of(0, op::CrossEntropyGrad{op.weight}, {in[0], in[1], dy})};
  }

  // An operand that is absent has no gradient.
  HostTensor summed(int input, float scale, const HostTensor& a, const HostTensor& b) const {
    return in[input] ? gradient_of(input, op::SumProducts{scale}, {a, b}) : HostTensor{};
  }

  HostTensors operator()(const op::MultiplyAdd& op) const {
    return {summed(0, op.scale, dy, in[1]), summed(1, op.scale, dy, in[0]), summed(2, 1, dy, {})};
  }

  HostTensors operator()(const op::SumProducts& op) const {
    return {gradient_of(0, op::MultiplyAdd{op.scale}, {dy, in[1], {}}), summed(1, op.scale, in[0], dy)};
  }

  HostTensors operator()(const op::Resample& op) const {
    return {gradient_of(0, op::Resample{op.down, op.up, 3 - op.padding, op.gain}, {dy})};
  }

  HostTensors operator()(const op::Warp&) const {
    return {gradient_of(0, op::WarpGrad{}, {dy, in[1], in[2]})};
  }
  HostTensors operator()(const op::WarpGrad&) const {
    return {gradient_of(0, op::Warp{}, {dy, in[1], in[2]})};
  }

  template <class HasNoBackwardOperator>
  HostTensors operator()(const HasNoBackwardOperator&) const {
    return {};
  }
};

HostTensors exactly(const Op& op, const HostTensors& in, const HostTensors& out) {
  return reference(op, in, out);
}

// The slope of sum(dy * y) along one element of one input.
double central_difference(const Case& which, HostTensors in, const HostTensor& dy, size_t input,
                          int64_t index) {
  const double centre = in[input][index];
  in[input][index] = centre + step;
  const HostTensor above = forward(exactly, which, in)[0];
  in[input][index] = centre - step;
  const HostTensor below = forward(exactly, which, in)[0];
  double slope = 0;
  for (int64_t i = 0; i < std::ssize(dy.values); ++i) slope += dy[i] * (above[i] - below[i]) / (2 * step);
  return slope;
}

bool can_probe(const Case& which, const HostTensors& in) {
  // Batch norm's cases bring their own moments. With those of so few rows instead, the result is nearly
  // constant and the gradient is all cancellation.
  if (std::holds_alternative<op::BatchNorm>(which.op) && in[0].rows() < 4) return false;
  return which.smooth && std::ranges::all_of(in, [](const HostTensor& tensor) {
           return std::ssize(tensor.values) <= largest_input &&
                  std::ranges::all_of(tensor.values, [](double value) { return std::isfinite(value); });
         });
}

double root_mean_square(const HostTensor& tensor) {
  double sum = 0;
  for (double value : tensor.values) sum += value * value;
  return std::sqrt(sum / static_cast<double>(tensor.values.size()));
}

void check_case(const Evaluate& evaluate, const Case& which, double tolerance, GradientReport& report) {
  HostTensors in = initial_values(which.in);
  if (!can_probe(which, in)) return;
  const HostTensors out = forward(evaluate, which, in);
  HostTensor dy = zeros(out[0]);
  for (int64_t i = 0; i < std::ssize(dy.values); ++i) dy[i] = 2 * random_uniform(1, i) - 1;

  const HostTensors gradients = std::visit(Backward{evaluate, in, out, dy}, which.op);
  for (size_t input = 0; input < gradients.size(); ++input) {
    const HostTensor& gradient = gradients[input];
    if (!gradient) continue;
    report.operators.insert(name_of(which.op));
    // The constant is the differences' own noise: fp64's rounding divided by the step.
    const double allowed = tolerance * root_mean_square(gradient) + 1e-7;
    for (int probe = 0; probe < probes_per_input; ++probe) {
      const auto index = static_cast<int64_t>(random_bits(input, probe) % gradient.values.size());
      const double slope = central_difference(which, in, dy, input, index);
      if (std::abs(gradient[index] - slope) <= allowed) continue;
      report.failures.push_back(
          fmt::format("{}: the gradient of input {} is {:.9g} at index {}, but the slope is {:.9g}",
                      to_string(which), input, gradient[index], index, slope));
      break;
    }
  }
}

}  // namespace

GradientReport check_gradients(const Evaluate& evaluate, double tolerance) {
  GradientReport report;
  for (const Case& which : operator_cases(Precision::fp32)) check_case(evaluate, which, tolerance, report);
  return report;
}

}  // namespace dpdemo::check
